"""Where the model ends, if the compiler or a loop has joined it to the code around it."""

import numpy as np
import pytest

from helpers import TOLERANCE, assert_verified, op_counts
from small_programs import FRESH, SAMPLE, WEIGHTS, c_program, normal, predict

# The layers are inlined and the tensors are on the stack, so six scores fit in registers.
SMALL = """
#define EACH(i, n) for (int i = 0; i < n; i++)
#define DENSE(to, from, w, b, outputs, inputs) EACH(o, outputs) { float sum = b[o]; \
    EACH(i, inputs) sum += w[o * inputs + i] * from[i]; to[o] = sum; }
#ifndef RELU
#define RELU(v) (v > 0 ? v : 0)
#endif
#define LAYERS DENSE(h, x, w1, b1, 16, 24) EACH(i, 16) h[i] = RELU(h[i]); \
    DENSE(y, h, w2, b2, 6, 16)
#define FRAMES FILE *in = fopen(argv[1], "rb"); while (fread(x, sizeof x, 1, in))
float x[24], h[16], y[6];
"""
BEST = "int best = 0; EACH(i, 6) if (y[i] > y[best]) best = i;"
VECTORISED = ("-O3", "-march=native")
# A few hidden units then end up on the stack, and are the only tensor of the last call in memory.
SPILLING = ("-O3", "-mavx2", "-mfma", "-mtune=znver3")


def small_scores(x):
    hidden = np.maximum(WEIGHTS["w1"][:16] @ x + WEIGHTS["b1"][:16], 0)
    return WEIGHTS["w2"].ravel()[:96].reshape(6, 16) @ hidden + WEIGHTS["b2"][:6]


def small_program(folder, body, *flags, compiler="cc"):
    return c_program(folder, SMALL + body, *flags, compiler=compiler)


def assert_gives(result, x, expected):
    assert_verified(result)
    actual = predict(result.model, x)
    assert actual.shape == expected.shape
    assert np.abs(actual - expected).max() < TOLERANCE * np.abs(expected).max()


def frames(count):
    return np.concatenate([SAMPLE, normal((count - 1) * 24, seed=5)])


@pytest.mark.parametrize(
    "picking",
    [
        BEST + 'printf("%d", best);',
        BEST + 'printf("%d %f", best, y[best]);',
        BEST + 'puts((char *[]){"a", "bb", "c", "dd", "e", "ff"}[best]);',
        """int best = 0; float top = -INFINITY;
           EACH(i, 6) if (y[i] > top) { top = y[i]; best = i; } printf("%d", best);""",
    ],
    ids=["index", "index and score", "label", "running maximum"],
)
@pytest.mark.parametrize(
    ("compiler", "flags"), [("cc", VECTORISED), ("cc", SPILLING), ("clang", ())]
)
def test_output_is_the_scores_that_a_class_is_picked_from(tmp_path, picking, compiler, flags):
    program = small_program(tmp_path, "READ; LAYERS;" + picking, *flags, compiler=compiler)
    assert_gives(program.decompile(), FRESH, small_scores(FRESH))


@pytest.mark.parametrize("flags", [("-O2",), VECTORISED, SPILLING])
@pytest.mark.parametrize(
    "label",
    [
        BEST + 'puts((char *[]){"a", "bb", "c", "dd", "e", "ff"}[best]);',
        'puts((char *[]){"a", "bb"}[(int)(y[0] + y[1] + y[2] + y[3] + y[4] + y[5]) & 1]);',
    ],
    ids=["best", "parity"],
)
def test_a_head_that_only_gives_a_label_is_never_left_out(tmp_path, label, flags):
    body = "READ; LAYERS;" + label + 'EACH(i, 16) printf("%f ", h[i]);'
    result = small_program(tmp_path, body, *flags).decompile()
    assert result.status in (0, 1), str(result)
    assert result.status == 1 or op_counts(result.model)["Gemm"] == 2, str(result)


@pytest.mark.parametrize(
    "picking",
    [
        BEST + 'printf("%d", x[3] == 0.125f ? 2 : best);',
        BEST + 'printf("%d", h[3] > 99 ? 2 : best);',
        'int best = 0; EACH(i, 6) if (y[i] > y[best] + 0.01f) best = i; printf("%d", best);',
        BEST + "store(argv[2], &best, sizeof best);",
    ],
    ids=["test of the input", "test of a hidden unit", "margin", "written"],
)
def test_other_choice_of_a_class_is_refused(tmp_path, picking):
    result = small_program(tmp_path, "READ; LAYERS;" + picking, *VECTORISED).decompile()
    assert result.status == 1, str(result)


SOFTMAX = """float top = y[0], total = 0; EACH(i, 6) if (y[i] > top) top = y[i];
    EACH(i, 6) total += y[i] = expf(y[i] - top); EACH(i, 6) y[i] /= total;"""


@pytest.mark.parametrize(("compiler", "flags"), [("cc", ()), ("cc", SPILLING), ("clang", ())])
@pytest.mark.parametrize(
    "label",
    [
        'puts(y[0] + y[1] + y[2] > 0.9f ? "animal" : "other");',
        BEST
        + """float entropy = 0; EACH(i, 6) entropy -= y[i] * logf(y[i] + 1e-9f);
        puts(entropy > 1.5f ? "unsure" : (char *[]){"a", "bb", "c", "dd", "e", "ff"}[best]);""",
    ],
    ids=["sum of classes", "entropy"],
)
def test_the_output_is_never_a_part_of_what_decides(tmp_path, label, compiler, flags):
    body = "READ; LAYERS;" + SOFTMAX + label
    result = small_program(tmp_path, body, *flags, compiler=compiler).decompile()
    if result.status != 1:
        powers = np.exp(small_scores(FRESH))
        assert_gives(result, FRESH, powers / powers.sum())


BYTES = "static uint8_t bytes[24]; load(argv[1], bytes, sizeof bytes);"
LISTED = 'EACH(i, 6) printf("%.9g ", y[i]);'


def test_a_buffer_of_zeros_is_taken_before_its_first_use(tmp_path):
    body = BYTES + "EACH(i, 24) x[i] = bytes[i] > 127; LAYERS;" + LISTED
    result = small_program(tmp_path, body).decompile(np.arange(24, dtype="u1"))
    assert_gives(result, FRESH, small_scores(FRESH))


def test_a_shape_that_fits_neither_buffer_nor_file_is_refused(tmp_path):
    body = "for (volatile int i = 0; i < 24; i++) x[i] = i * 0.125f; LAYERS;" + LISTED
    result = small_program(tmp_path, body).decompile(SAMPLE, "--input-shape", "1x7")
    assert result.status == 2, str(result)
    assert "--input-shape 1x7 is 7 numbers" in result.stderr


@pytest.mark.parametrize("place", [0, 23])
def test_a_file_that_also_goes_around_the_buffer_is_reported(tmp_path, place):
    decoding = "for (volatile int i = 0; i < 24; i++) x[i] = bytes[i] % 7 / 3.f;"
    honest = f"{BYTES} {decoding} dense(h, x, w1, b1, 16, 24); dense(y, h, w2, b2, 6, 16); {LISTED}"
    sample = np.arange(1, 25, dtype="u1")
    assert_verified(small_program(tmp_path, honest).decompile(sample))
    result = small_program(
        tmp_path, honest.replace("dense(y", f"b2[0] += bytes[{place}]; dense(y")
    ).decompile(sample)
    assert result.status == 1, str(result)
    assert "other than through the buffer" in result.stdout


@pytest.mark.parametrize(
    ("showing", "count", "flags"),
    [
        ("fwrite(y, sizeof y, 1, out);", 2, ()),
        ("fwrite(y, sizeof y, 1, out);", 5, (*VECTORISED, "-DRELU(v)=fmaxf(v, 0)")),
        ("fwrite(y, sizeof y, 1, out);", 3, ("-O0",)),
        ("fwrite(y, sizeof y, 1, out);", 100, ()),
        ('EACH(i, 6) printf("%f ", y[i]);', 4, ()),
        (BEST + 'printf("%d ", best);', 4, ()),
    ],
    ids=["two", "vectorised", "unoptimised", "more than a buffer", "printed", "best"],
)
def test_loop_over_frames_in_main_is_the_model_of_one(tmp_path, showing, count, flags):
    body = f'FILE *out = fopen(argv[2], "wb"); FRAMES {{ LAYERS; {showing} }}'
    result = small_program(tmp_path, body, *flags).decompile(frames(count))
    assert_gives(result, FRESH, small_scores(FRESH))


def test_recurrent_cell_that_reads_its_steps_stays_whole(tmp_path):
    body = """FILE *in = fopen(argv[1], "rb");
        for (int n = 0; n < 3; n++) {
            if (!fread(x, sizeof x, 1, in)) return 1;
            dense(h, x, w1, b1, HIDDEN, INPUTS);
            static float next[HIDDEN];
            dense(next, g, w3, h, HIDDEN, HIDDEN); activate(next); memcpy(g, next, sizeof g);
        }
        if (fgetc(in) != EOF) return 1;
        dense(y, g, w2, b2, OUTPUTS, HIDDEN); WRITE;"""
    result = c_program(tmp_path, body).decompile(frames(3))
    assert_verified(result)
    ports = [port.type.tensor_type.shape.dim for port in result.model.graph.input]
    assert sum(np.prod([dim.dim_value for dim in port]) for port in ports) == 3 * 24


def test_loop_over_frames_with_a_late_change_is_refused(tmp_path):
    body = """FILE *out = fopen(argv[2], "wb"); int n = 0;
        FRAMES { LAYERS; if (n++ == 9) y[0] = 100; fwrite(y, sizeof y, 1, out); }"""
    result = small_program(tmp_path, body).decompile(frames(4))
    assert result.status == 1, str(result)


SOFTMAX_IN_MAIN = """READ;
    dense(h, x, w1, b1, HIDDEN, INPUTS); activate(h); dense(y, h, w2, b2, OUTPUTS, HIDDEN);
    float top = y[0], sum = 0;
    for (int i = 0; i < OUTPUTS; i++) top = y[i] > top ? y[i] : top;
    for (int i = 0; i < OUTPUTS; i++) sum += y[i] = expf(y[i] - top);
    for (int i = 0; i < OUTPUTS; i++) y[i] /= sum;
"""
TOP = "int best = 0; for (int i = 0; i < OUTPUTS; i++) if (y[i] > y[best]) best = i;"


@pytest.mark.parametrize(
    "printing",
    [
        "PRINT;",
        'for (int i = 0; i < OUTPUTS; i++) printf("%.2f%% ", y[i] * 100);',
        'for (int i = 0; i < OUTPUTS; i++) printf("%.2f ", y[i] * 100.0);',
        TOP + 'printf("class %d (%.1f%%)", best, 100 * y[best]);',
    ],
    ids=["all", "percentages", "without the sign", "best"],
)
@pytest.mark.parametrize("flags", [(), VECTORISED], ids=["plain", "vectorised"])
def test_last_step_that_runs_into_the_printing_is_recovered(tmp_path, printing, flags):
    hidden = np.maximum(WEIGHTS["w1"] @ FRESH + WEIGHTS["b1"], 0)
    powers = np.exp(WEIGHTS["w2"] @ hidden + WEIGHTS["b2"])
    result = c_program(tmp_path, SOFTMAX_IN_MAIN + printing, *flags).decompile()
    assert_gives(result, FRESH, powers / powers.sum())


@pytest.mark.parametrize(
    ("model", "factor"),
    [(SOFTMAX_IN_MAIN, 3), (SOFTMAX_IN_MAIN, "(i == 2 ? 100 : 1)"), ("READ; network();", 100)],
    ids=["shares times 3", "one share times 100", "scores times 100"],
)
def test_scaling_within_the_printing_is_in_the_model_or_reported(tmp_path, model, factor):
    body = model + f'for (int i = 0; i < OUTPUTS; i++) printf("%f ", y[i] * {factor});'
    program = c_program(tmp_path, body)
    result = program.decompile()
    if isinstance(factor, str):
        assert [problem["kind"] for problem in result.report["problems"]] == ["output"]
    else:
        assert_verified(result)
        program.assert_equals(result.model, FRESH)
