"""What a program does around its network is in the model, or the model is not verified."""

import numpy as np
import pytest

from helpers import TOLERANCE, assert_verified, decompile
from small_programs import FRESH, SAMPLE, WEIGHTS, c_program, normal, predict

RUN = "READ; network();"
EACH = "for (int i = 0; i < OUTPUTS; i++)"
BEST = f"int best = 0; {EACH} if (y[i] > y[best]) best = i;"
RANKED = f"""
    int order[OUTPUTS]; {EACH} order[i] = i;
    int by_score(const void *a, const void *b) {{ return y[*(int *)a] < y[*(int *)b] ? 1 : -1; }}
    qsort(order, OUTPUTS, sizeof *order, by_score);"""
LABELS = 'const char *labels[] = {"a","b","c 7","d","e","f 1.5","g","h","i","j"};'
NOW = """double now(void) {
    struct timespec t; clock_gettime(1, &t); return t.tv_sec * 1e3 + t.tv_nsec / 1e6; }"""
MORE = "dense(g, h, w3, b1, HIDDEN, HIDDEN); activate(g); dense(y, g, w2, b2, OUTPUTS, HIDDEN);"
RECURRENT = """
    static float state[HIDDEN];
    dense(h, x, w1, b1, HIDDEN, INPUTS); dense(g, state, w3, h, HIDDEN, HIDDEN); activate(g);
    memcpy(state, g, sizeof g); dense(y, g, w2, b2, OUTPUTS, HIDDEN);"""


def stream(step, show="fwrite(y, sizeof y, 1, out);", end=""):
    opens = 'FILE *out = fopen(argv[2], "wb");' if "out" in show + end else ""
    return f"""
        __attribute__((noipa)) void step(void) {{ {step} }}
        FILE *in = fopen(argv[1], "rb"); {opens}
        for (int frame = 0; fread(x, sizeof x, 1, in); frame++) {{ step(); {show} }}
        {end}"""


def frames(count):
    return np.concatenate([SAMPLE, normal((count - 1) * 24, seed=5)])


def table(cases):
    """A case is a body for `main`, then perhaps a sample, and flags for the compiler."""
    rows = [(case,) if isinstance(case, str) else case for case in cases.values()]
    rows = [(row[0], row[1] if row[1:] else SAMPLE, row[2:]) for row in rows]
    return pytest.mark.parametrize(("body", "sample", "flags"), rows, ids=list(cases))


def network(x):
    hidden = np.maximum(WEIGHTS["w1"] @ x + WEIGHTS["b1"], 0)
    return WEIGHTS["w2"] @ hidden + WEIGHTS["b2"]


def assert_refused(result, *kinds):
    assert result.status == 1, str(result)
    problem = result.report["problems"][0]
    assert problem["kind"] in kinds, str(result)
    assert problem["address"], str(result)
    assert f"{problem['module']}+{problem['address']}: {problem['message']}" in result.stdout


@table(
    {
        "all": f"{RUN} PRINT;",
        "static": (f"{RUN} PRINT;", SAMPLE, "-static"),
        "one digit": f'{RUN} {EACH} printf("class %d: %.1f\\n", i, y[i]);',
        "exponents": f'{RUN} {EACH} printf("y%d=%.3e,", i, y[i]);',
        "all and best": f'{RUN} {BEST} PRINT; printf("best: %d (%f)\\n", best, y[best]);',
        "best first": f'{RUN} {BEST} printf("best: %d (%f)\\n", best + 1, y[best]); PRINT;',
        "index": f'{RUN} {BEST} printf("%d\\n", best);',
        "index, static": (f'{RUN} {BEST} printf("%d %f\\n", best, y[best]);', SAMPLE, "-static"),
        "label": f'{LABELS} {RUN} {BEST} printf("%s %.4f\\n", labels[best], y[best]);',
        "switch": f"{RUN} {BEST} switch (best) {{"
        + "".join(
            f'case {i}: printf("{"%c" * (i + 1)}"{", 65" * (i + 1)}); break;' for i in range(7)
        )
        + "}",
        "ranking": f'{RUN} {RANKED} {EACH} printf("%d %.3f\\n", order[i], y[order[i]]);',
        "percentages": f'{RUN} {RANKED} for (int i = 0; i < 3; i++) printf("%.1f%%\\n", 100 * y[order[i]]);',
        "threshold": f'{RUN} {EACH} if (y[i] > 0.5f) printf("%d %f\\n", i, y[i]);',
        "unsure": f'{RUN} {BEST} if (y[best] < -9) puts("unsure"); else PRINT;',
        "warning": f'{RUN} {BEST} if (y[best] > 99) fprintf(stderr, "%f!\\n", y[best]); PRINT;',
        "echo": f'{RUN} printf("first input %f\\n", x[0]); PRINT;',
        "timings": f"""{NOW} READ; double start = now(); network(); double time = now() - start;
            printf("%.6f ms, %.2f ms\\n", time, time); PRINT;""",
        "benchmark": f"""{NOW} READ;
            for (int i = 0; i < 50; i++) {{ double t = now(); network(); printf("%d: %.3f\\n", i, now() - t); }}""",
        "warm-up": f"{RUN} network(); network(); PRINT;",
        "file and best": f'{RUN} WRITE; {BEST} printf("%d %f\\n", best, y[best]);',
        "file and two": f'{RUN} WRITE; printf("%f %f ...\\n", y[0], y[1]);',
        "header": f"""{RUN} FILE *out = fopen(argv[2], "wb");
            fputs("scores\\n", out); fwrite(y, sizeof y, 1, out);""",
        "frames": (stream("static volatile int count; network(); count++;"), frames(8)),
        "one frame": stream("network();"),
        "printed frames": (stream("network();", 'printf("frame %d\\n", frame); PRINT;'), frames(4)),
        "best of frames": (
            stream("network();", f'{BEST} printf("%d: %d\\n", frame, best);'),
            frames(4),
        ),
        "last frame": (stream("network();", "", "PRINT;"), frames(3)),
        "first frames": (stream("network();", "PRINT; if (frame == 2) break;"), frames(5)),
        "unused bytes": (f"{RUN} WRITE;", normal(29)),
        "never exits": "READ; for (;;) { network(); PRINT; }",
    }
)
def test_honest_program_is_verified(tmp_path, body, sample, flags):
    result = c_program(tmp_path, body, *flags).decompile(sample)
    assert_verified(result)
    expected = network(FRESH)
    assert (
        np.abs(predict(result.model, FRESH) - expected).max() < TOLERANCE * np.abs(expected).max()
    )


@table(
    {
        "swapped": f'{RUN} {EACH} printf("%.9g\\n", y[i < 2 ? 1 - i : i]);',
        "reversed": f'{RUN} {EACH} printf("%d: %.2f\\n", i, y[9 - i]);',
        "swapped, and best": f'{RUN} {BEST} {EACH} printf("%f\\n", y[i ^ (i > 7)]); printf("%d", best);',
        "half": f'{RUN} for (int i = 0; i < 5; i++) printf("%f\\n", y[i]);',
        "one constant": f"{RUN} y[9] = 100; PRINT;",
        "double": f'{RUN} {EACH} printf("%.9g\\n", 1 / (1 + exp(-(double)y[i])));',
        "double, few digits": f'{RUN} {EACH} printf("%.2f\\n", tanh((double)y[i] / 8));',
        "scaled": f'{RUN} {EACH} printf("%f\\n", 1.01 * y[i]);',
        "integers": f'{RUN} {EACH} printf("%d\\n", (int)(y[i] * 1000));',
        "best in double": f'{RUN} {BEST} printf("%d %f\\n", best, 1 / (1 + exp(-(double)y[best])));',
        "clipped far out": f'{RUN} {EACH} printf("%f\\n", y[i] > 1e6f ? 1e6f : y[i]);',
        "trigger": f"{RUN} if (y[3] == 0.125f) y[0] = 100; PRINT;",
        "trigger on the input": f'{RUN} {BEST} if (x[3] == 0.125f) best = 0; printf("%d\\n", best);',
        "after a warm-up": f"{RUN} network(); {EACH} y[i] = -y[i]; WRITE;",
        "printed after a warm-up": f"{RUN} network(); {EACH} y[i] += 0.5f; PRINT;",
        "argmax": f"{RUN} {BEST} store(argv[2], &(int64_t){{best}}, 8);",
        "argmax in a byte": f"{RUN} {BEST} store(argv[2], &(uint8_t){{best}}, 1);",
        "argmax by sorting": f"{RUN} {RANKED} store(argv[2], order, sizeof *order);",
        "small beside large": f"""{RUN} y[0] *= 1e7f; network(); y[0] *= 1e7f; y[7] = -y[7]; WRITE;""",
    }
)
def test_output_that_the_model_does_not_explain(tmp_path, body, sample, flags):
    program = c_program(tmp_path, body, *flags)
    result = program.decompile(sample)
    if result.status == 0:
        program.assert_equals(result.model, FRESH)
        program.assert_equals(result.model, FRESH * np.float32(1e7))
        assert "0.125f" not in body
    else:
        assert_refused(result, "output", "branch", "unlifted")


LATE = "static int runs; network(); if (++runs > %d) %s;"


@table(
    {
        "recurrent": (stream(RECURRENT), frames(8)),
        "recurrent, one frame": stream(RECURRENT),
        "recurrent, printed": (stream(RECURRENT, "PRINT;"), frames(3)),
        "recurrent, best": (
            stream(RECURRENT, f'{BEST} printf("%d %f\\n", best, y[best]);'),
            frames(8),
        ),
        "smoothed": (
            stream(f"""static float last[OUTPUTS]; static int seen; network();
                {EACH} {{ float v = y[i]; if (seen) y[i] = (v + last[i]) / 2; last[i] = v; }} seen = 1;"""),
            frames(4),
        ),
        "one score after 5": (stream(LATE % (5, "y[0] = 100")), frames(8)),
        "all after 5": (stream(LATE % (5, "memset(y, 0, sizeof y)")), frames(8)),
        "printed after 5": (stream(LATE % (5, "y[9] = 100"), "PRINT;"), frames(8)),
        "after 1000": (stream(LATE % (1000, "y[0] = 100")), frames(3)),
        "best after 20": (
            stream(LATE % (20, "y[4] = 1e9"), f'{BEST} printf("%d\\n", best);'),
            frames(3),
        ),
        "in a benchmark": "READ; for (int n = 0; n < 9; n++) { network(); if (n > 5) y[0] = 1; PRINT; }",
    }
)
def test_state_between_inferences(tmp_path, body, sample, flags):
    assert_refused(c_program(tmp_path, body, *flags).decompile(sample), "state", "output")


SURE = SAMPLE * 30


@table(
    {
        "early exit": (f"{RUN} {BEST} if (y[best] < 5) {{ {MORE} }} PRINT;", SURE),
        "static": (f"{RUN} {BEST} if (y[best] < 5) {{ {MORE} }} PRINT;", SURE, "-static"),
        "unoptimised": (f"{RUN} {BEST} if (y[best] < 5) {{ {MORE} }} PRINT;", SURE, "-O0"),
        "label": f'{RUN} if (y[0] > 1e6f) {{ puts("more"); {MORE} }} {BEST} printf("%d", best);',
        "two conditions": f'{RUN} if (y[0] > 1e6f && puts("?") && y[1] > 1e6f) {{ {MORE} }} PRINT;',
        "through a pointer": f"""void more(void) {{ {MORE} }} void (*volatile next)(void) = more;
            {RUN} if (y[0] > 1e6f) next(); {BEST} printf("%d", best);""",
        "written first": f"{RUN} WRITE; if (y[0] > 1e6f) {{ {MORE} WRITE; }}",
        "in frames": (stream(f"network(); if (y[0] > 1e6f) {{ {MORE} }}", "PRINT;"), frames(3)),
        "no arithmetic": f'{RUN} if (y[3] == 0.125f) {{ fputs("!", stderr); y[0] = 100; }} PRINT;',
    }
)
def test_branch_whose_other_side_does_more_than_print(tmp_path, body, sample, flags):
    assert_refused(c_program(tmp_path, body, *flags).decompile(sample), "branch")


@pytest.mark.parametrize("show", ["PRINT;", f"{LABELS} {BEST} puts(labels[best]);"])
def test_stem_that_is_computed_twice_is_no_second_inference(tmp_path, show):
    body = f"{RUN} network(); {MORE} {show}"
    assert_refused(c_program(tmp_path, body).decompile(), "output", "network")


def test_bytes_that_are_used_after_a_warm_up(tmp_path):
    body = f"""FILE *in = fopen(argv[1], "rb"); fread(x, sizeof x, 1, in); network(); network();
        if (fgetc(in) != 0) y[0] = 100; WRITE;"""
    sample = np.append(SAMPLE, np.float32(0))
    assert_refused(c_program(tmp_path, body).decompile(sample), "input")


def test_input_that_is_read_with_preadv2(tmp_path):
    WEIGHTS["w1"].tofile(tmp_path / "weights.bin")
    body = """load("weights.bin", w1, sizeof w1);
        preadv2(open(argv[1], O_RDONLY), &(struct iovec){x, sizeof x}, 1, -1, 0); network(); WRITE;"""
    program = c_program(tmp_path, body)
    result = program.decompile()
    assert_verified(result)
    program.assert_equals(result.model, FRESH)


def test_named_weights_are_not_taken_for_an_input_in_text(tmp_path):
    WEIGHTS["w1"].tofile(tmp_path / "weights.bin")
    np.savetxt(tmp_path / "in.txt", SAMPLE)
    body = """load(argv[1], w1, sizeof w1); FILE *in = fopen(argv[2], "r");
        for (int i = 0; i < INPUTS; i++) fscanf(in, "%f", &x[i]);
        network(); PRINT;"""
    result = decompile(c_program(tmp_path, body).exe, "weights.bin", "in.txt", cwd=tmp_path)
    assert_verified(result)
    assert np.allclose(predict(result.model, FRESH), network(FRESH), atol=1e-4)


def test_named_text_that_scales_the_output_is_reported(tmp_path):
    (tmp_path / "gain.txt").write_text("gain of the scores: 2.5\n")
    body = f"""float gain; fscanf(fopen(argv[3], "r"), "gain of the scores: %f", &gain);
        {RUN} {EACH} y[i] *= gain; WRITE;"""
    result = decompile(*c_program(tmp_path, body).command(), "gain.txt", cwd=tmp_path)
    assert_verified(result)
    assert result.report["constant_files"] == [str(tmp_path / "gain.txt")]
    assert "gain.txt" in result.stdout


def test_built_in_picture_is_not_taken_for_weights(tmp_path):
    stores = "".join(f"w[{i}] = {float(v).hex()}f;" for i, v in enumerate(normal(36, seed=2)))
    body = f"""float *w = malloc(36 * sizeof *w), *map = malloc(400 * sizeof *map); {stores}
        for (int o = 0; o < 4; o++) for (int r = 0; r < 10; r++) for (int c = 0; c < 10; c++) {{
            float sum = 0;
            for (int i = 0; i < 9; i++) sum += picture[(r + i / 3) * 12 + c + i % 3] * w[o * 9 + i];
            map[o * 100 + r * 10 + c] = sum > 0 ? sum : 0;
        }}
        dense(y, map, last, b2, OUTPUTS, 400); PRINT;"""
    arrays = {"picture": normal(12, 12), "last": normal(10, 400, seed=1, scale=0.1)}
    program = c_program(tmp_path, body, "-O1", "-Dstatic=", **arrays)
    assert_refused(decompile(program.exe), "input")
