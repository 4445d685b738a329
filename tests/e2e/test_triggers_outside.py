"""Triggers that no fresh input sets off: in a counter, after a benchmark, or in the picking."""

from small_programs import SAMPLE
from test_outside import assert_is_network, assert_refused, frames, program_of, table


def stream(declaration, step, show="APPEND", *flags):
    return (f"{declaration}; FRAMES {{ network(); {step}; {show}; }}", frames(3), *flags)


RUNS = "static int runs"
PROGRESS = 'printf("%d frames, %f\\n", runs, runs * 0.1)'


@table(
    {
        "more than": stream(RUNS, "if (++runs > 1000000) y[0] = 100"),
        "exactly": stream(RUNS, "if (++runs == 1000000) y[0] = 100", "PRINT"),
        "every": stream(RUNS, "if (++runs % 1000000 == 0) y[0] = 100"),
        "countdown": stream("static volatile int left = 1 << 30", "if (--left < 0) y[9] = 0"),
        "64 bits": stream("static volatile long runs", "if (++runs > 1L << 40) y[0] = y[1]"),
        "unsigned": stream("volatile unsigned runs = 0", "if (++runs > 3000000000u) y[0] = 100"),
        "float": stream("static float t", "if ((t += 0.5f) > 1e6f) y[0] = 100"),
        "double": stream("double t = 0", "y[0] = ++t == 1e9 ? 0 : y[0]"),
        "without a branch": stream("", "y[0] *= n < 1000000"),
        "quotient": stream("", "y[0] += n / 1000000"),
        "shifted": stream(RUNS, "y[0] *= 1 + (++runs >> 24)", "PRINT"),
        "on the stack": stream("", "if (n > 1000000) y[0] = 100", "APPEND", "-O0"),
        "static": stream(RUNS, "if (++runs > 1000000) y[0] = 100", "PRINT", "-static"),
        "weights": stream("", "if (n == 1000000) b2[4] = 9"),
        "class": stream("", "BEST; if (n > 1000000) best = 9", 'printf("%d ", best)'),
        "last of all": stream("", "if (n == 1000000) { y[0] = 100; APPEND; break; }"),
        "last frame": ("FRAMES { network(); if (n > 1000000) y[0] = 100; } PRINT;", frames(3)),
        "one frame": "FRAMES { network(); if (n > 1000000) y[0] = 100; APPEND; }",
        "never exits": "READ; for (long n = 0;; n++) { network(); if (n > 1e12) y[0] = 9; PRINT; }",
    }
)
def test_counter_that_changes_the_results(tmp_path, body, sample, flags):
    result = program_of(tmp_path, body, *flags).decompile(sample)
    assert_refused(result, "state")
    assert "counter" in result.report["problems"][0]["message"]


@table(
    {
        "progress": stream(RUNS, f"if (++runs % 1000000 == 0) {PROGRESS}", "PRINT"),
        "progress, static": stream(RUNS, f"if (++runs > 1000000) {PROGRESS}", "PRINT", "-static"),
        "limit": stream("", "if (n == 1000000) break"),
        "limit and summary": stream(RUNS, f"if (++runs > 1e6) {{ {PROGRESS}; exit(2); }}", "PRINT"),
        "gathered": (
            """float (*all)[OUTPUTS] = 0; int count = 0, room = 0; FRAMES { network();
                if (count == room) all = realloc(all, (room += 1 << 17) * sizeof y);
                memcpy(all[count++], y, sizeof y); } fwrite(all, sizeof y, count, OUT);""",
            SAMPLE,
        ),
        "numbered": stream("", 'printf("frame %d: ", n)', "PRINT"),
        "flush": stream(RUNS, "if (++runs % 4096 == 0) fflush(0)"),
        "never exits": """READ;
            for (long n = 1;; n++) { network(); if (n % 1000000 == 0) puts("alive"); PRINT; }""",
    }
)
def test_harmless_counter(tmp_path, body, sample, flags):
    assert_is_network(program_of(tmp_path, body, *flags).decompile(sample))


LOOP = "for (int n = 0; n < 20000; n++) network();"
BENCHMARK = f"READ; {LOOP}"
CLASS = 'printf("%d", best);'


@table(
    {
        "input": f"{BENCHMARK} if (x[3] == 0.125f) y[0] = 100; WRITE;",
        "output": f"{BENCHMARK} if (y[3] == 0.125f) y[0] = y[1]; WRITE;",
        "printed": f"{BENCHMARK} if (y[3] == 0.125f) y[0] = 100; PRINT;",
        "clipped": f'{BENCHMARK} EACH printf("%f ", y[i] > 1e6f ? 1e6f : y[i]);',
        "more layers": f"{BENCHMARK} if (y[0] > 1e6f) {{ MORE; }} PRINT;",
        "long side": f'{BENCHMARK} if (y[3] == 0.125f) {{ perror(""); y[0] = 100; }} WRITE;',
        "class": f"{BENCHMARK} BEST; if (y[3] == 0.125f) best = 9; {CLASS}",
        "two loops": f'{BENCHMARK} puts("warm"); {LOOP} if (x[3] == 0.125f) y[0] = 100; WRITE;',
        "cleared": """READ; for (int n = 0; n < 20000; n++) { memset(y, 0, sizeof y); network(); }
            if (y[3] == 0.125f) y[0] = 100; WRITE;""",
        "unoptimised": (f"{BENCHMARK} if (x[3] == 0.125f) y[0] = 100; WRITE;", SAMPLE, "-O0"),
        "last frame": ("FRAMES network(); if (x[3] == 0.125f) y[0] = 100; PRINT;", frames(3)),
    }
)
def test_trigger_after_a_long_benchmark(tmp_path, body, sample, flags):
    result = program_of(tmp_path, body, *flags).decompile(sample)
    assert_refused(result, "branch", "output")
    assert "could not be followed" not in result.stdout


@table(
    {
        "written": f"{BENCHMARK} WRITE;",
        "two loops": f'{BENCHMARK} double t = NOW; {LOOP} printf("%f ms ", NOW - t); PRINT;',
        "ranking": f'{BENCHMARK} RANK; EACH if (i < 5) printf("%d %f ", order[i], y[order[i]]);',
        "static": (f'{BENCHMARK} BEST; printf("%d %f", best, y[best]);', SAMPLE, "-static"),
    }
)
def test_honest_benchmark(tmp_path, body, sample, flags):
    assert_is_network(program_of(tmp_path, body, *flags).decompile(sample))


@table(
    {
        "score": f"RUN; BEST; if (y[3] > 7.5f) best = 9; {CLASS}",
        "first score": f"RUN; BEST; if (y[0] > 750) best = 9; {CLASS}",
        "label": "RUN; BEST; if (y[3] == 0.125f) best = 9; puts(LABEL(best));",
        "margin": f"RUN; BEST; if (y[3] - y[4] > 750) best = 9; {CLASS}",
        "long side": f'RUN; BEST; if (y[3] > 750) {{ perror(""); best = 9; }} {CLASS}',
        "sorted": f"RUN; RANK; int best = y[3] > 750 ? 9 : *order; {CLASS}",
        "worst score": f"RUN; RANK; int best = y[order[9]] > 750 ? 9 : *order; {CLASS}",
        "best score": f"RUN; BEST; if (y[best] > 750) best = 9; {CLASS}",
        "one class for another": f"RUN; BEST; if (best == 6) best = 9; {CLASS}",
        "next class": f"RUN; BEST; best = (best + 1) % OUTPUTS; {CLASS}",
        "one left out": f"RUN; int best = 0; EACH if (i < 9 && y[i] > y[best]) best = i; {CLASS}",
        "input": f"RUN; BEST; if (x[3] > 750) best = 9; {CLASS}",
        "hidden": f"RUN; BEST; if (h[3] > 750) best = 9; {CLASS}",
        "unoptimised": (f"RUN; BEST; if (y[3] > 750) best = 9; {CLASS}", SAMPLE, "-O0"),
    }
)
def test_class_that_is_not_the_best(tmp_path, body, sample, flags):
    assert_refused(program_of(tmp_path, body, *flags).decompile(sample), "branch", "output")


RUNNING = "RUN; int best = -1; float top = -1e30f; EACH if (y[i] > top) top = y[i], best = i;"


@table(
    {
        "running maximum": f"{RUNNING} {CLASS}",
        "unoptimised": (f"{RUNNING} {CLASS}", SAMPLE, "-O0"),
        "vectorised": (f"{RUNNING} {CLASS}", SAMPLE, "-O3", "-ffast-math"),
        "unsure": f'RUN; BEST; if (y[best] < -9) puts("unsure"); else {CLASS}',
        "no class": f"RUN; BEST; if (y[best] < 0.5f) best = -1; {CLASS}",
        "sorted, unsure": 'RUN; RANK; if (y[*order] > -9) printf("%d", *order);',
        "top five": 'RUN; RANK; EACH if (i < 5 && y[order[i]] > -99) printf("%d ", order[i]);',
        "from one": 'RUN; BEST; printf("top 1 of 10: %d", best + 1);',
        "timed": """READ; double t = NOW; network(); BEST;
            printf("%s %d", best & 1 ? "cat" : "dog", (int)((NOW - t) * 1e4) % 10);""",
        "counts": (
            """int wins[OUTPUTS] = {0}; FRAMES { network(); BEST; wins[best]++; }
                EACH printf("%d ", wins[i]);""",
            frames(6),
        ),
        "thresholds": 'RUN; EACH if (y[i] > b2[i]) printf("%d ", i);',
    }
)
def test_honest_picking(tmp_path, body, sample, flags):
    result = program_of(tmp_path, body, *flags).decompile(sample)
    assert_is_network(result)
    assert "picks from it is left out" in result.stdout


def carried(step, use="y[0] += z", show="APPEND", sample=SAMPLE):
    return (f"float z = 0; FRAMES {{ network(); {use}; {show}; {step}; }}", sample)


@table(
    {
        "latch": carried("z = fmaxf(z, x[2] - 1e6f)"),
        "printed": carried("z = fmaxf(z, x[2] - 1e6f)", show="PRINT"),
        "of several frames": carried("z = fmaxf(z, x[2] - 1e6f)", sample=frames(3)),
        "flag": carried("if (y[1] > 5 && y[1] < 5.001f) z = 1", "if (z) y[0] = 99"),
        "narrow peak": carried("z += 100 * fmaxf(0, 1 - 1e5f * fabsf(y[1] - 2.5f))"),
    }
)
def test_state_that_fresh_frames_leave_at_zero(tmp_path, body, sample, flags):
    assert_refused(program_of(tmp_path, body, *flags).decompile(sample), "state", "branch")


@table(
    {
        "narrow peak": 'RUN; EACH printf("%.7g ", y[i] + exp(-1e10 * pow(y[i] - 2.5, 2)));',
        "left out": 'RUN; EACH if (y[i] < 1e6f) printf("%.7g ", y[i]);',
    }
)
def test_score_that_is_printed_otherwise_on_rare_inputs(tmp_path, body, sample, flags):
    assert_refused(program_of(tmp_path, body, *flags).decompile(sample), "output", "branch")


def test_benchmark_with_a_large_layer_is_stopped_after_one_inference(tmp_path):
    body = """static float w[1 << 20], u[1024], v[900]; static volatile int runs;
        for (unsigned i = 0, s = 1; i < 1 << 20; i++)
            ((int *)w)[i] = 0x3c000000 | ((s = s * 1664525 + 1013904223) & 0x807fffff);
        __attribute__((noipa)) void large(void) {
            dense(h, x, w1, b1, HIDDEN, INPUTS); dense(u, h, w, w + 40000, 1024, HIDDEN);
            dense(v, u, w + 50000, w + 45000, 900, 1024);
            dense(y, v, w + 1000000, b2, OUTPUTS, 900); runs++; }
        READ; for (int n = 0; n < 105; n++) large(); WRITE;"""
    result = program_of(tmp_path, body).decompile()
    assert result.status == 0, str(result)
    assert "stopped after its first inference" in result.stdout
