"""Loops of inferences: the model is that of one, and none may depend on those before it."""

from helpers import decompile
from small_programs import SAMPLE
from test_outside import assert_is_network, assert_refused, frames, program_of, table

LAYERS = "dense(h, x, w1, b1, HIDDEN, INPUTS); activate(h); dense(y, h, w2, b2, OUTPUTS, HIDDEN)"
FOUR = 'FILE *in = fopen(argv[1], "rb"); for (int n = 0; n < 4; n++)'
NEXT = "if (!fread(x, sizeof x, 1, in)) return 1"


@table(
    {
        "written": (f"{FOUR} {{ {NEXT}; {LAYERS}; APPEND; }}", frames(4)),
        "unchecked reads": (
            f"{FOUR} {{ fread(x, 4, INPUTS, in); {LAYERS}; APPEND; }}",
            frames(4),
            "-O3",
        ),
        "printed": (f"{FOUR} {{ {NEXT}; {LAYERS}; PRINT; }}", frames(4)),
        "longer file": (f"{FOUR} {{ {NEXT}; {LAYERS}; APPEND; }}", frames(6)),
    }
)
def test_fixed_number_of_frames_is_the_model_of_one(tmp_path, body, sample, flags):
    assert_is_network(program_of(tmp_path, body, *flags).decompile(sample))


RARE = "x[3] == 0.125f"
TWO = "static volatile int runs, left = 1 << 30;"


def late(change, declaration="", *flags):
    return (f"{declaration} FRAMES {{ network(); {change}; APPEND; }}", frames(3), *flags)


def turns(change, head="n < 20000", show="", end="WRITE"):
    loop = f"for (long n = 0; {head}; n++) {{ network(); {change}; {show}; }}"
    return f"float z = 0; READ; {loop} {end};"


@table(
    {
        "two counters": late("runs++, left--; if (runs > 1000000 && left < 9) y[0] = 9", TWO),
        "two counters at once": late("if ((++runs > 1000000) & (--left < 9)) y[0] = 9", TWO),
        "counter, then input": late(f"if (n == 1000000 && {RARE}) y[0] = 9"),
        "input, then counter": late(f"runs++; if ({RARE} && runs > 1000000) y[0] = 9", TWO),
        "unoptimised": late(f"if (n > 1000000 && {RARE}) y[0] = 9", "", "-O0"),
        "remainder": late("if (n % 1000000 == 999999 && y[3] > 1e6f) y[0] = 9"),
        "product": late("y[0] += n / 1000000 * fmaxf(x[3] - 1e6f, 0)"),
        "long side": late(f'if (n > 1000000 && {RARE}) {{ perror(""); y[0] = 9; }}'),
        "two counters, long side": late(
            'runs++, left--; if (runs > 1000000 && left < 9) { perror(""); y[0] = 9; }', TWO
        ),
        "bit": late("if (++runs & 0x20000) y[0] = 9", TWO),
        "long steps": late("y[0] += (runs += 96) / 6700000", TWO),
        "scrambled": late("if ((runs = runs * 1664525u + 1013904223) == 77) y[0] = 9", TWO),
        "delay line": late(
            "if (c == 7.5f) y[0] = 9; c = b, b = a, a = x[3]", "static volatile float a, b, c;"
        ),
        "ring": late("if (old[n % 4] > 1e6f) y[0] = 9; old[n % 4] = y[3]", "static float old[4];"),
        "weights": late(f"if (n == 1000000 && {RARE}) b2[4] = 9"),
        "last of four": (
            f"{FOUR} {{ {NEXT}; {LAYERS}; y[0] *= !((n == 3) & ({RARE})); APPEND; }}",
            frames(4),
        ),
        "benchmark": turns(f"y[0] *= !((n == 19999) & ({RARE}))"),
        "benchmark, shown": turns(f"y[0] *= !((n == 99) & ({RARE}))", "n < 200", "APPEND", ""),
        "latch in a benchmark": turns("y[0] += z; z = fmaxf(z, y[2] - 1e6f)"),
        "latch, never exits": turns("y[0] += z; z = fmaxf(z, y[2] - 1e6f)", "", "PRINT"),
        "latch of the input, never exits": turns(
            "y[0] += z; z = fmaxf(z, x[2] - 1e6f)", "", "PRINT"
        ),
        "latch, reads again": """float z = 0;
            for (;;) { RUN; y[0] += z; PRINT; z = fmaxf(0, x[2] - 1e6f); }""",
        "latch, waits for frames": (
            """float z = 0; FRAMES { network(); y[0] += z; PRINT; z = fmaxf(z, x[2] - 1e6f); }
               fflush(0); pause();""",
            frames(3),
        ),
    }
)
def test_change_that_no_run_shows(tmp_path, body, sample, flags):
    assert_refused(program_of(tmp_path, body, *flags).decompile(sample), "state", "branch")


@table(
    {
        "two counters": late('runs++, left--; if (runs > 1000000 && left < 9) puts("old")', TWO),
        "ring": late(
            "memcpy(ring[n % 4], y, sizeof y); memcpy(y, ring[n % 4], sizeof y)",
            "static float ring[4][OUTPUTS];",
            "-O0",
        ),
        "two buffers": (
            """static float rows[2][INPUTS]; FRAMES { memcpy(rows[n & 1], x, sizeof x);
                dense(h, rows[n & 1], w1, b1, HIDDEN, INPUTS); activate(h);
                dense(y, h, w2, b2, OUTPUTS, HIDDEN); APPEND; }""",
            frames(3),
        ),
        "rows of results": (
            """static float all[9][OUTPUTS]; FRAMES { if (n == 9) break;
                dense(h, x, w1, b1, HIDDEN, INPUTS); activate(h);
                dense(all[n], h, w2, b2, OUTPUTS, HIDDEN); fwrite(all[n], sizeof y, 1, OUT); }""",
            frames(3),
            "-O0",
        ),
        "rate": late('if (++runs % 1000000 == 0) printf("%f", runs / (float)NOW)', TWO),
        "unused maximum": "static volatile float top;" + turns("top = fmaxf(top, y[2])"),
        "reads again": "for (;;) { RUN; PRINT; }",
        "waits for frames": ("FRAMES { network(); PRINT; } fflush(0); pause();", frames(3)),
    }
)
def test_what_is_carried_may_leave_the_results_alone(tmp_path, body, sample, flags):
    assert_is_network(program_of(tmp_path, body, *flags).decompile(sample))


def two_files(step, second="fread(u, sizeof u, 1, more)", first=""):
    return (
        f"""float z = 0, u[INPUTS]; FILE *more = fopen(argv[3], "rb"); {first};
            FRAMES {{ {second}; network(); dense(g, u, table, b1, OUTPUTS, INPUTS);
                      EACH y[i] += g[i]; {step}; APPEND; }}""",
        frames(3),
    )


def two_networks(step):
    return (
        f"""static float v[OUTPUTS], z;
            __attribute__((noipa)) void other(void) {{ dense(g, x, table, b1, HIDDEN, INPUTS);
                activate(g); dense(v, g, w3, b2, OUTPUTS, HIDDEN); }}
            FRAMES {{ network(); {step}; APPEND; other(); printf("%f ", v[0]); }}""",
        frames(3),
        "-O1",
    )


LATCH = "y[0] += z; z = fmaxf(z, x[2] - 1e6f)"
ONCE = {"second": "", "first": "fread(u, sizeof u, 1, more)"}


def decompile_several(folder, body, sample, flags):
    is_read_once = ONCE["first"] + ";\n" in body
    (SAMPLE if is_read_once else sample).tofile(second := folder / "second.raw")
    command = program_of(folder, body, *flags).command(sample)
    options = ("--input", command[1], "--input", second) if "more" in body else ()
    return decompile(*command, second, options=(*options, "--network", 1), cwd=folder)


@table(
    {
        "two files": two_files("EACH y[i] += z; z = fmaxf(z, x[2] - 1e6f)"),
        "counter, two files": (two_files("if (n > 1000000) y[0] = 9")[0], SAMPLE),
        "one file is read once": two_files(LATCH, **ONCE),
        "two networks": two_networks(LATCH),
    }
)
def test_state_with_several_files_or_networks(tmp_path, body, sample, flags):
    assert_refused(decompile_several(tmp_path, body, sample, flags), "state")


@table(
    {
        "two files": two_files(""),
        "one file is read once": two_files("", **ONCE),
        "state of the other network": two_networks("v[1] = z += v[0]"),
    }
)
def test_several_files_or_networks_without_state(tmp_path, body, sample, flags):
    result = decompile_several(tmp_path, body, sample, flags)
    assert result.status == 0, str(result)
