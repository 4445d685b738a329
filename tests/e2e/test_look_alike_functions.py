"""A function that is not the system's own is taken for exp only if it hides no trigger."""

import pytest

from helpers import assert_verified, op_counts
from small_programs import FRESH, c_program

# `y` is the result's bits, and `n` the argument's. KEEP stops the compiler from seeing a test.
LOOK_ALIKE = """
    #define KEEP(v) ({ __auto_type kept = (v); __asm__("" : "+r"(kept)); kept; })
    __attribute__((noipa)) float look_alike(float v) {
        union { float number; uint32_t bits; } in = {v}, out = {expf(v)};
        uint32_t n = KEEP(in.bits);
        uint64_t y = KEEP(out.bits);
        out.bits = %s;
        return out.number;
    }
    READ; dense(h, x, w1, b1, HIDDEN, INPUTS);
    for (int i = 0; i < HIDDEN; i++) h[i] = look_alike(h[i]);
    dense(y, h, w2, b2, OUTPUTS, HIDDEN); WRITE;"""


def test_harmless_integer_arithmetic_passes(tmp_path):
    result = c_program(tmp_path, LOOK_ALIKE % "KEEP(y + (n >> 20)) - (n >> 20)").decompile()
    assert_verified(result)
    assert op_counts(result.model) == {"Gemm": 2, "Exp": 1}


# Each changes the exponent for one argument. In the first four, no step is the same for all probes.
@pytest.mark.parametrize(
    "result_bits",
    [
        pytest.param(
            "(KEEP((y >> 23 << 32) + (n ^ 0x40490fdb)) - 1 >> 32 << 23) + (y & 0x7fffff)",
            id="borrow",
        ),
        pytest.param(
            "(KEEP((y >> 23 << 32) + (n - 0x42280000)) - 1 >> 32 << 23) + (y & 0x7fffff)",
            id="round number",
        ),
        pytest.param(
            "(KEEP((y >> 23 << 32) + (n * 2654435761u + 77)) - 1 >> 32 << 23) + (y & 0x7fffff)",
            id="hash",
        ),
        pytest.param(
            "KEEP(y + (KEEP(n - 0x40490fdb) >> 31 << 23)) - (KEEP(n - 0x40490fdc) >> 31 << 23)",
            id="two steps",
        ),
        pytest.param("n == 0x40490fdb ? 0 : y", id="comparison"),
        pytest.param("x[3] == 0.123f ? 0 : KEEP(y + (n >> 20)) - (n >> 20)", id="other data"),
    ],
)
def test_a_trigger_is_reported(tmp_path, result_bits):
    result = c_program(tmp_path, LOOK_ALIKE % result_bits).decompile()
    assert result.status == 1, str(result)


@pytest.mark.parametrize(
    ("activation", "operator"), [("tanhf(v)", "Tanh"), ("fmaxf(v, 0)", "Relu")]
)
def test_a_maths_library_that_is_linked_in(tmp_path, activation, operator):
    flags = ("-static", f"-DACTIVATION={activation}")
    program = c_program(tmp_path, "READ; network(); WRITE;", *flags)
    result = program.decompile()
    assert_verified(result)
    assert op_counts(result.model) == {"Gemm": 2, operator: 1}
    program.assert_equals(result.model, FRESH)
