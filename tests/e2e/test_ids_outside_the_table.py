"""The model equals the program for every id that the program handles."""

import shutil

import numpy as np
import pytest

from helpers import assert_verified, op_counts
from small_programs import c_program

SAMPLE = [3, 9, 27, 40]
LARGE, NEGATIVE = [50, 75, 5000, 123456], [-1, -50, -51, -5000]
TYPES = {"int32_t": "i4", "uint32_t": "i4", "int64_t": "i8", "uint64_t": "i8"}


@pytest.fixture
def summing(tmp_path):
    """A program that adds up `term` for four ids, where ROW(n) is a number of the table's row n."""

    def build(term, kind, command="gcc -O2"):
        compiler, *flags = command.split()
        if not shutil.which(compiler):
            pytest.skip(f"{compiler} is not installed")
        body = f"""
            static volatile int rows = 50;
            {kind} ids[4];
            load(argv[1], ids, sizeof ids);
            for (int t = 0; t < 4; t++) {{
                {kind} id = ids[t];
                for (int i = 0; i < INPUTS; i++) x[i] += {term};
            }}
            network(); WRITE;"""
        row = "-DROW(n)=table[(n) * INPUTS + i]"
        return c_program(tmp_path, body, row, *flags, compiler=compiler)

    return build


def assert_recovered(program, kind, *, takes_negative):
    dtype = TYPES[kind]
    result = program.decompile(np.array(SAMPLE, dtype))
    assert_verified(result)
    huge = [np.iinfo(dtype).max, np.iinfo(dtype).max // 3, 49, 0]
    negative = [NEGATIVE, [-number for number in huge]] if takes_negative else []
    for ids in [LARGE, huge, *negative]:
        program.assert_equals(result.model, np.array(ids, dtype))


@pytest.mark.parametrize("kind", TYPES)
@pytest.mark.parametrize(
    "term",
    [
        "ROW(id & 31)",
        "ROW(id < 0 ? 0 : id > 49 ? 49 : id)",
        "ROW(id < 0 || id >= 50 ? 3 : id)",
        "ROW(id < 0 ? 0 : id % 50)",
        "(id >= 0 && id < 50 ? ROW(id) : 0)",
    ],
)
def test_clamps_masks_and_defaults(summing, term, kind):
    assert_recovered(summing(term, kind), kind, takes_negative=True)


# Each divisor has a sequence of its own.
@pytest.mark.parametrize("kind", TYPES)
@pytest.mark.parametrize(
    ("divisor", "command"),
    [(7, "gcc -O2"), (14, "clang -O2 -march=haswell"), (32, "clang -O2"), ("rows", "gcc -O2")],
)
def test_remainders(summing, divisor, command, kind):
    program = summing(f"ROW(id % {divisor})", kind, command)
    assert_recovered(program, kind, takes_negative=kind.startswith("u"))


@pytest.mark.parametrize("command", ["gcc -O2", "clang -O2"])
@pytest.mark.parametrize("kind", ["int32_t", "int64_t"])
def test_a_remainder_that_is_never_negative(summing, kind, command):
    assert_recovered(summing("ROW((id % 50 + 50) % 50)", kind, command), kind, takes_negative=True)


def test_the_upper_half_may_be_dropped(summing):
    assert_recovered(summing("ROW((uint32_t)id % 50)", "int64_t"), "int64_t", takes_negative=True)


@pytest.mark.parametrize("kind", ["int32_t", "int64_t"])
def test_what_gather_does_is_one_gather(summing, kind):
    program = summing("ROW(id < 0 ? id + 50 : id)", kind)
    result = program.decompile(np.array(SAMPLE, TYPES[kind]))
    assert_verified(result)
    assert result.model.graph.node[0].op_type == "Gather"
    assert not {"Where", "Min", "Max", "Mod"} & set(op_counts(result.model))
    program.assert_equals(result.model, np.array([-1, -50, 0, 49], TYPES[kind]))


@pytest.mark.parametrize("command", ["gcc -O0", "gcc -O2"])
def test_a_negative_id_may_stand_for_padding(summing, command):
    program = summing("(id < 0 ? 0 : ROW(id))", "int32_t", command)
    result = program.decompile(np.array(SAMPLE, "i4"))
    assert_verified(result)
    program.assert_equals(result.model, np.array([-1, -100, 0, 49], "i4"))


@pytest.mark.parametrize(
    "term",
    [
        "ROW(id == 5000 ? 7 : id % 50)",
        "ROW(id % 1000 == 777 ? 7 : id % 50)",
        "ROW(id == -5000 ? 7 : id < 0 ? 0 : id > 49 ? 49 : id)",
        "ROW(id == 40000000 ? 7 : id)",
        "ROW(id) + (id == 7000000000)",
    ],
)
def test_a_trigger_far_from_the_table_is_reported(summing, term):
    result = summing(term, "int64_t").decompile(np.array(SAMPLE, "i8"))
    assert result.status == 1, str(result)


@pytest.mark.parametrize("kind", TYPES)
@pytest.mark.parametrize(
    ("reaction", "status"),
    [
        ('fprintf(stderr, "no row %ld", (long)id); exit(1)', 0),
        ("abort()", 0),
        ('puts("no such row"); exit(0)', 1),
        ("if (id != 666) exit(1); y[0] = 9; WRITE; exit(0)", 1),
        ("y[0] = 9; WRITE; exit(id != 666)", 1),
    ],
)
def test_refusing_an_id_is_no_part_of_the_model(summing, reaction, status, kind):
    program = summing(f"({{ if (id < 0 || id >= 45) {{ {reaction}; }} ROW(id); }})", kind)
    result = program.decompile(np.array(SAMPLE, TYPES[kind]))
    assert result.status == status, str(result)
    assert status == 1 or "from 0 to 44," in result.stdout


def test_a_refused_id_in_the_middle_does_not_end_the_table(summing):
    program = summing("({ if (id == 47 || id < 0 || id >= 50) abort(); ROW(id); })", "int64_t")
    result = program.decompile(np.array(SAMPLE, "i8"))
    program.assert_equals(result.model, np.array([48, 49, 0, 46], "i8"))


def test_negative_ids_that_count_from_before_the_end_are_reported(summing):
    term = "({ if (id < -49 || id >= 50) abort(); ROW(id < 0 ? id + 49 : id); })"
    result = summing(term, "int64_t").decompile(np.array(SAMPLE, "i8"))
    assert result.status == 1, str(result)
