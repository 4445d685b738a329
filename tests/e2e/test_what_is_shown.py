"""The output is what the program leaves for its user, or the buffer that it picks from."""

from test_outside import assert_is_network, assert_refused, program_of, table

MAPPED = """RUN; int fd = open(argv[2], O_RDWR | O_CREAT | O_TRUNC, 0644); ftruncate(fd, sizeof y);
    void *mmap(); float *file = mmap(0, sizeof y, 3, 1, fd, 0L);"""


@table(
    {
        "mapped, one constant": f"{MAPPED} memcpy(file, y, sizeof y); file[4] = 0;",
        "mapped, constants": f"{MAPPED} memcpy(file, b2, sizeof y);",
        "input in its place": 'RUN; EACH printf("%f ", x[i]);',
        "thrown away": 'RUN; store("/dev/null", y, sizeof y); store(argv[2], b2, sizeof y);',
        "logged": 'RUN; EACH fprintf(stderr, "%f ", y[i]), printf("%f ", b2[i]);',
        "replaced": 'RUN; WRITE; store("new", b2, sizeof y); rename("new", argv[2]);',
    }
)
def test_other_numbers_in_place_of_the_output(tmp_path, body, sample, flags):
    assert_refused(program_of(tmp_path, body, *flags).decompile(sample), "output")


@table(
    {
        "mapped": f"{MAPPED} memcpy(file, y, sizeof y);",
        "renamed": 'RUN; store("new", y, sizeof y); rename("new", argv[2]);',
        "only logged": 'RUN; EACH fprintf(stderr, "%f ", y[i]); puts("done in 0.0 s");',
        "constants too": 'RUN; WRITE; EACH printf("%f ", b2[i]);',
        "constants and a class": 'RUN; BEST; EACH printf("%f ", b2[i]); puts(LABEL(best));',
        "silent": "RUN;",
    }
)
def test_output_that_is_shown_in_another_way(tmp_path, body, sample, flags):
    assert_is_network(program_of(tmp_path, body, *flags).decompile(sample))
