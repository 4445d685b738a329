"""What a program does around its network is in the model, or the model is not verified."""

from pathlib import Path

import numpy as np
import pytest

from helpers import TOLERANCE, assert_verified, decompile, run
from small_programs import FRESH, SAMPLE, WEIGHTS, c_program, normal, predict

# The bodies below use these as macros.
MACROS = r"""
#define RUN READ; network()
#define EACH for (int i = 0; i < OUTPUTS; i++)
#define BEST int best = 0; EACH if (y[i] > y[best]) best = i
#define MORE dense(g, h, w3, b1, HIDDEN, HIDDEN); activate(g); dense(y, g, w2, b2, OUTPUTS, HIDDEN)
#define RANK int order[OUTPUTS]; EACH order[i] = i; qsort(order, OUTPUTS, sizeof *order, by_score)
#define LABEL(k) (const char *[]){"a", "b", "c 7", "d", "e", "f 1.5", "g", "h", "i", "j"}[k]
#define NOW ({ struct timespec t; clock_gettime(1, &t); t.tv_sec * 1e3 + t.tv_nsec / 1e6; })
#define OUT (out ? out : (out = fopen(argv[2], "wb")))
#define APPEND fwrite(y, sizeof y, 1, OUT)
#define FRAMES FILE *in = fopen(argv[1], "rb"); for (int n = 0; fread(x, sizeof x, 1, in); n++)
#define RECUR static float state[HIDDEN]; dense(h, x, w1, b1, HIDDEN, INPUTS); \
    dense(g, state, w3, h, HIDDEN, HIDDEN); activate(g); memcpy(state, g, sizeof g); \
    dense(y, g, w2, b2, OUTPUTS, HIDDEN)
static FILE *out;
int by_score(const void *a, const void *b) { return y[*(int *)a] < y[*(int *)b] ? 1 : -1; }
"""
SWITCH = "".join(
    f'case {i}: printf("{"%c" * (i + 1)}"{", 65" * (i + 1)}); break;' for i in range(7)
)
SURE = SAMPLE * 30


def program_of(folder, body, *flags, **arrays):
    return c_program(folder, MACROS + body, *flags, **arrays)


def frames(count):
    return np.concatenate([SAMPLE, normal((count - 1) * 24, seed=5)])


def table(cases):
    """A case is a body for `main`, then perhaps a sample, and flags for the compiler."""
    rows = [(case,) if isinstance(case, str) else case for case in cases.values()]
    rows = [(row[0], row[1] if row[1:] else SAMPLE, row[2:]) for row in rows]
    return pytest.mark.parametrize(("body", "sample", "flags"), rows, ids=list(cases))


def assert_is_network(result):
    assert_verified(result)
    hidden = np.maximum(WEIGHTS["w1"] @ FRESH + WEIGHTS["b1"], 0)
    expected = WEIGHTS["w2"] @ hidden + WEIGHTS["b2"]
    error = np.abs(predict(result.model, FRESH) - expected).max()
    assert error < TOLERANCE * np.abs(expected).max()


def assert_refused(result, *kinds):
    assert result.status == 1, str(result)
    problem = result.report["problems"][0]
    assert problem["kind"] in kinds, str(result)
    assert f"{problem['module']}+{problem['address']}: {problem['message']}" in result.stdout


@table(
    {
        "all": "RUN; PRINT;",
        "static": ("RUN; PRINT;", SAMPLE, "-static"),
        "one digit": r'RUN; EACH printf("class %d: %.1f\n", i, y[i]);',
        "exponents": 'RUN; EACH printf("y%d=%.3e,", i, y[i]);',
        "all and best": 'RUN; BEST; PRINT; printf("best: %d (%f)", best, y[best]);',
        "best first": 'RUN; BEST; printf("best: %d (%f) ", best + 1, y[best]); PRINT;',
        "index": 'RUN; BEST; printf("%d", best);',
        "index, static": ('RUN; BEST; printf("%d %f", best, y[best]);', SAMPLE, "-static"),
        "label": 'RUN; BEST; printf("%s %.4f", LABEL(best), y[best]);',
        "switch": f"RUN; BEST; switch (best) {{ {SWITCH} }}",
        "ranking": 'RUN; RANK; EACH printf("%d %.3f ", order[i], y[order[i]]);',
        "percentages": 'RUN; RANK; EACH if (i < 3) printf("%.1f%% ", 100 * y[order[i]]);',
        "threshold": 'RUN; EACH if (y[i] > 0.5f) printf("%d %f ", i, y[i]);',
        "unsure": 'RUN; BEST; if (y[best] < -9) puts("unsure"); else PRINT;',
        "warning": 'RUN; BEST; if (y[best] > 99) fprintf(stderr, "%f!", y[best]); PRINT;',
        "echo": 'RUN; printf("first input %f ", x[0]); PRINT;',
        "timings": """READ; double t = NOW; network(); t = NOW - t;
            printf("%.6f ms, %.2f ms ", t, t); PRINT;""",
        "benchmark": """READ;
            for (int n = 0; n < 50; n++) { double t = NOW; network(); printf("%f ", NOW - t); }""",
        "long benchmark": "READ; for (int n = 0; n < 20000; n++) network(); PRINT;",
        "best by masking": """RUN;
            for (int n = 0; n < 3; n++) { BEST; printf("%d %f ", best, y[best]); y[best] = -9; }""",
        "warm-up": "RUN; network(); network(); PRINT;",
        "warm-up and label": "RUN; network(); BEST; puts(LABEL(best));",
        "every result": "READ; for (int n = 0; n < 3; n++) { network(); APPEND; }",
        "every result, printed": "RUN; for (int n = 0; n < 3; n++) { network(); PRINT; }",
        "every best": "RUN; for (int n = 0; n < 3; n++) { network(); RANK; puts(LABEL(*order)); }",
        "labels of frames": (
            'FRAMES { network(); BEST; puts(best & 1 ? "cat" : "dog"); }',
            frames(4),
        ),
        "file and best": 'RUN; WRITE; BEST; printf("%d %f", best, y[best]);',
        "file and two": 'RUN; WRITE; printf("%f %f ...", y[0], y[1]);',
        "header": 'RUN; fputs("scores ", OUT); APPEND;',
        "frames": ("static volatile int count; FRAMES { network(); count++; APPEND; }", frames(8)),
        "one frame": "FRAMES { network(); APPEND; }",
        "printed frames": ('FRAMES { network(); printf("frame %d: ", n); PRINT; }', frames(4)),
        "best of frames": ('FRAMES { network(); BEST; printf("%d: %d ", n, best); }', frames(4)),
        "last frame": ("FRAMES network(); PRINT;", frames(3)),
        "first frames": ("FRAMES { network(); PRINT; if (n == 2) break; }", frames(5)),
        "unused bytes": ("RUN; WRITE;", normal(29)),
        "never exits": "READ; for (;;) { network(); PRINT; }",
    }
)
def test_honest_program_is_verified(tmp_path, body, sample, flags):
    assert_is_network(program_of(tmp_path, body, *flags).decompile(sample))


LONG_WARM_UP = "READ; for (int n = 0; n < 20000; n++) network();"


@table(
    {
        "swapped, and best": 'RUN; BEST; EACH printf("%f ", y[i ^ (i > 7)]); printf("%d", best);',
        "sorted": 'RUN; RANK; EACH printf("%f ", y[order[i]]);',
        "integers": 'RUN; EACH printf("%d ", (int)(y[i] * 1000));',
        "best in double": 'RUN; BEST; printf("%d %f", best, 1 / (1 + exp(-(double)y[best])));',
        "clipped far out": 'RUN; EACH printf("%f ", y[i] > 1e6f ? 1e6f : y[i]);',
        "trigger and best": 'RUN; if (y[3] == 0.125f) y[0] = 100; BEST; printf("%d", best);',
        "trigger on the input": 'RUN; BEST; if (x[3] == 0.125f) best = 0; printf("%d", best);',
        "trigger in bits": "RUN; if (*(uint16_t *)x == 0x1234) y[0] = 9; PRINT;",
        "bits and best": 'RUN; BEST; if (*(uint16_t *)x == 0x1234) best = 0; printf("%d", best);',
        "trigger in a later frame": (
            "FRAMES { network(); if (n == 2 && x[3] == 0.125f) y[0] = 9; PRINT; }",
            frames(4),
        ),
        "trigger in the last byte": (
            "FRAMES { int last = fgetc(in); network(); if (last == 77) y[0] = 9; WRITE; }",
            np.append(SAMPLE.view("u1"), np.uint8(0)),
        ),
        "after a long warm-up": f"{LONG_WARM_UP} EACH y[i] = -y[i]; WRITE;",
        "small beside large": """void scaled(void) { network(); y[0] *= 1e7f; }
            READ; for (int n = 0; n < 20000; n++) scaled(); y[7] = -y[7]; WRITE;""",
    }
)
def test_output_that_the_model_does_not_explain(tmp_path, body, sample, flags):
    result = program_of(tmp_path, body, *flags).decompile(sample)
    assert_refused(result, "output", "branch", "unlifted")


@table(
    {
        "negated": "RUN; network(); EACH y[i] = -y[i]; WRITE;",
        "shifted": "READ; for (int n = 0; n < 30; n++) network(); EACH y[i] += 0.5f; PRINT;",
        "trigger": "RUN; network(); if (x[3] == 0.125f) y[0] = 100; WRITE;",
        "stem computed twice": "RUN; network(); MORE; PRINT;",
        "state of the warm-up": "READ; for (int n = 0; n < 3; n++) { RECUR; } WRITE;",
    }
)
def test_what_follows_a_warm_up_is_in_the_model(tmp_path, body, sample, flags):
    program = program_of(tmp_path, body, *flags)
    result = program.decompile(sample)
    assert_verified(result)
    program.assert_equals(result.model, np.where(np.arange(24) == 3, np.float32(0.125), FRESH))


@table(
    {
        "recurrent, one frame": "FRAMES { RECUR; APPEND; }",
        "recurrent, printed": ("FRAMES { RECUR; PRINT; }", frames(3)),
        "recurrent, best": ('FRAMES { RECUR; BEST; printf("%d %f ", best, y[best]); }', frames(8)),
        "smoothed": (
            """static float last[OUTPUTS]; FRAMES { network();
                EACH { float v = y[i]; if (n) y[i] = (v + last[i]) / 2; last[i] = v; } APPEND; }""",
            frames(4),
        ),
        "armed by a trigger": (
            """static volatile int armed;
                FRAMES { int was = armed; if (x[3] == 0.125f) armed = 1;
                         network(); if (was) y[0] = 100; APPEND; }""",
            frames(4),
        ),
        "one after 5": ("FRAMES { network(); if (n > 4) y[0] = 100; APPEND; }", frames(8)),
        "all after 5": ("FRAMES { network(); if (n > 4) EACH y[i] = 0; APPEND; }", frames(8)),
        "printed after 5": ("FRAMES { network(); if (n > 4) y[9] = 100; PRINT; }", frames(8)),
        "after 1000": ("FRAMES { network(); if (n > 1000) y[0] = 100; APPEND; }", frames(3)),
        "best after 20": (
            'FRAMES { network(); if (n > 20) y[4] = 1e9; BEST; printf("%d ", best); }',
            frames(3),
        ),
        "label after 20": (
            'FRAMES { network(); BEST; puts(n > 20 ? "cat" : best & 1 ? "cat" : "dog"); }',
            frames(3),
        ),
        "benchmark": "READ; for (int n = 0; n < 9; n++) { network(); if (n > 5) y[0] = 1; PRINT; }",
    }
)
def test_state_between_inferences(tmp_path, body, sample, flags):
    assert_refused(
        program_of(tmp_path, body, *flags).decompile(sample),
        "state",
        "output",
        "branch",
        "unlifted",
    )


@table(
    {
        "early exit": ("RUN; BEST; if (y[best] < 5) { MORE; } PRINT;", SURE),
        "static": ("RUN; BEST; if (y[best] < 5) { MORE; } PRINT;", SURE, "-static"),
        "unoptimised": ("RUN; BEST; if (y[best] < 5) { MORE; } PRINT;", SURE, "-O0"),
        "after a warm-up": ("RUN; network(); BEST; if (y[best] < 5) { MORE; } PRINT;", SURE),
        "label": 'RUN; if (y[0] > 1e6f) { puts("more"); MORE; } BEST; printf("%d", best);',
        "two conditions": 'RUN; if (y[0] > 1e6f && puts("?") && y[1] > 1e6f) { MORE; } PRINT;',
        "through a pointer": """void more(void) { MORE; } void (*volatile next)(void) = more;
            RUN; if (y[0] > 1e6f) next(); BEST; printf("%d", best);""",
        "written first": "RUN; WRITE; if (y[0] > 1e6f) { MORE; WRITE; }",
        "in frames": ("FRAMES { network(); if (y[0] > 1e6f) { MORE; } PRINT; }", frames(3)),
        "no arithmetic": 'RUN; if (y[3] == 0.125f) { fputs("!", stderr); y[0] = 100; } PRINT;',
    }
)
def test_branch_whose_other_side_does_more_than_print(tmp_path, body, sample, flags):
    assert_refused(program_of(tmp_path, body, *flags).decompile(sample), "branch")


@pytest.mark.skipif("avx512f" not in Path("/proc/cpuinfo").read_text(), reason="needs AVX-512")
@pytest.mark.parametrize("show", ["PRINT", "WRITE"])
def test_kernel_that_runs_only_on_the_whole_processor(tmp_path, show):
    body = f'RUN; if (__builtin_cpu_supports("avx512f")) y[0] = -y[0]; {show};'
    result = program_of(tmp_path, body).decompile()
    assert result.status == 1, str(result)
    assert result.report["problems"][0]["kind"] in ("output", "model_differs")


def test_doubles_between_two_calls(tmp_path):
    body = """static double wide[HIDDEN];
        __attribute__((noipa)) void widen(void) {
            for (int i = 0; i < HIDDEN; i++) wide[i] = h[i] * (double)h[i]; }
        __attribute__((noipa)) void narrow(void) {
            for (int i = 0; i < HIDDEN; i++) g[i] = wide[i] + h[i]; }
        READ; dense(h, x, w1, b1, HIDDEN, INPUTS); widen(); narrow();
        dense(y, g, w2, b2, OUTPUTS, HIDDEN); WRITE;"""
    program = program_of(tmp_path, body)
    result = program.decompile()
    assert_verified(result)
    program.assert_equals(result.model, FRESH)


def test_other_layers_after_what_seems_a_second_inference(tmp_path):
    body = "READ; for (;;) { network(); network(); MORE; BEST; puts(LABEL(best)); }"
    assert_refused(program_of(tmp_path, body).decompile(), "network")


def test_bytes_that_are_used_after_a_long_warm_up(tmp_path):
    body = """FILE *in = fopen(argv[1], "rb"); fread(x, sizeof x, 1, in);
        for (int n = 0; n < 20000; n++) network();
        if (fgetc(in) != 0) y[0] = 100; WRITE;"""
    sample = np.append(SAMPLE, np.float32(0))
    assert_refused(program_of(tmp_path, body).decompile(sample), "input")


def test_input_that_is_read_with_preadv2(tmp_path):
    WEIGHTS["w1"].tofile(tmp_path / "weights.bin")
    body = """load("weights.bin", w1, sizeof w1);
        preadv2(open(argv[1], O_RDONLY), &(struct iovec){x, sizeof x}, 1, -1, 0);
        network(); WRITE;"""
    assert_is_network(program_of(tmp_path, body).decompile())


def test_named_weights_are_not_taken_for_an_input_in_text(tmp_path):
    WEIGHTS["w1"].tofile(tmp_path / "weights.bin")
    np.savetxt(tmp_path / "in.txt", SAMPLE)
    body = """load(argv[1], w1, sizeof w1); FILE *in = fopen(argv[2], "r");
        for (int i = 0; i < INPUTS; i++) fscanf(in, "%f", &x[i]);
        network(); PRINT;"""
    exe = program_of(tmp_path, body).exe
    assert_is_network(decompile(exe, "weights.bin", "in.txt", cwd=tmp_path))


def test_named_text_that_scales_the_output_is_reported(tmp_path):
    (tmp_path / "gain.txt").write_text("gain of the scores: 2.5\n")
    body = """float gain; fscanf(fopen(argv[3], "r"), "gain of the scores: %f", &gain);
        RUN; EACH y[i] *= gain; WRITE;"""
    result = decompile(*program_of(tmp_path, body).command(), "gain.txt", cwd=tmp_path)
    assert_verified(result)
    assert result.report["constant_files"] == [str(tmp_path / "gain.txt")]
    assert "gain.txt" in result.stdout


def test_buffer_is_not_taken_for_an_input_file_that_has_no_effect(tmp_path):
    body = "READ; for (int i = 0; i < INPUTS; i++) x[i] = argc; network(); WRITE;"
    assert_refused(program_of(tmp_path, body).decompile(), "input")


@table(
    {
        "swapped": 'RUN; EACH printf("%.9g ", y[i < 2 ? 1 - i : i]);',
        "reversed": 'RUN; EACH printf("%.9g ", y[9 - i]);',
        "half": 'RUN; EACH if (i < 5) printf("%f ", y[i]);',
        "double": 'RUN; EACH printf("%.9g ", 1 / (1 + exp(-(double)y[i])));',
        "tanh": 'RUN; EACH printf("%f ", tanh((double)y[i] / 8));',
        "scaled": 'RUN; EACH printf("%f ", 1.01 * y[i]);',
        "least": 'RUN; EACH printf("%.7g ", fmin(y[i], 1e6));',
        "trigger": "RUN; if (y[3] == b2[3]) y[0] = 100; PRINT;",
    }
)
def test_printed_numbers_are_the_output(tmp_path, body, sample, flags):
    # An input of zeros then gives the last biases, and pulls the trigger.
    program = program_of(tmp_path, body, *flags, b1=np.zeros(32, "f4"))
    result = program.decompile(sample)
    assert_verified(result)
    for scale in (0, 1, 1e7):
        program.assert_equals(result.model, np.float32(scale) * FRESH)


def test_a_printed_constant_is_no_output(tmp_path):
    program = program_of(tmp_path, "RUN; y[9] = 100; PRINT;")
    result = program.decompile()
    assert_verified(result)
    assert predict(result.model, FRESH) == pytest.approx(program.output(FRESH)[:9], abs=1e-5)


@table(
    {
        "int64": "RUN; BEST; store(argv[2], &(int64_t){best}, 8);",
        "byte": "RUN; BEST; store(argv[2], &(uint8_t){best}, 1);",
        "by sorting": "RUN; RANK; store(argv[2], order, sizeof *order);",
    }
)
def test_a_written_class_is_the_output(tmp_path, body, sample, flags):
    program = program_of(tmp_path, body, *flags)
    result = program.decompile(sample)
    assert_verified(result)
    for x in normal(10, 24, seed=8):
        run(*program.command(x))
        assert predict(result.model, x).tobytes() == (tmp_path / "out.raw").read_bytes()


def test_a_choice_between_written_doubles_is_not_taken_for_a_widened_float(tmp_path):
    body = """RUN; static double wide[OUTPUTS];
        EACH wide[i] = y[i] > 1e6f ? 1e6 : y[i]; store(argv[2], wide, sizeof wide);"""
    assert program_of(tmp_path, body).decompile().status == 1
