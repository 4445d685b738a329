"""A right model is verified, though a huge number magnifies the rounding of its program."""

import pytest

from helpers import assert_verified, op_counts
from small_programs import FRESH, c_program

# Under -ffast-math, compilers divide by an estimate and a step of Newton's method, so 1 / 1 is
# 0.99999994.
DIVISION = """
    float over(float d) {
        float r = __builtin_ia32_rcpss((float __attribute__((vector_size(16)))){d})[0];
        return r + r * (1 - d * r);
    }"""
SIGMOID = "1 - over(expf(fminf(v, 80)) + 1)"
TANH = "1 - 2 * over(expf(2 * fminf(v, 40)) + 1)"


@pytest.mark.parametrize("gate", [SIGMOID, f"1 + ({TANH})"], ids=["sigmoid", "tanh"])
def test_closed_gate_on_huge_numbers(tmp_path, gate):
    body = f"""{DIVISION}
        __attribute__((noipa)) void apply_gate(void) {{
            for (int i = 0; i < HIDDEN; i++) {{ float v = -fabsf(h[i]); g[i] = h[i] * ({gate}); }}
        }}
        READ; dense(h, x, w1, b1, HIDDEN, INPUTS); apply_gate();
        dense(y, g, w2, b2, OUTPUTS, HIDDEN); WRITE;"""
    program = c_program(tmp_path, body)
    result = program.decompile()
    assert_verified(result)
    assert op_counts(result.model)["Gemm"] == 2
    program.assert_equals(result.model, FRESH)
