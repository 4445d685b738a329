"""The output is what the program leaves for its user, or the buffer that it picks from."""

import numpy as np

from helpers import TOLERANCE, assert_verified
from small_programs import FRESH, WEIGHTS, predict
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


# Three rows of ten scores, from the same weights, and a second head.
PARTS = """
#define ALL(i, n) for (int i = 0; i < n; i++)
#define APART __attribute__((noipa))
#define TOP(v, n) ({ int b = 0; ALL(k, n) if ((v)[k] > (v)[b]) b = k; b; })
#define LOW(v, n) ({ int b = 0; ALL(k, n) if ((v)[k] < (v)[b]) b = k; b; })
#define SAY(k) printf("%d ", k)
#define LIST(v, n) ALL(i, n) printf("%f ", (v)[i])
static float rows[30], second[6], gap[64], copy[30];
APART void batch(void) {
    ALL(r, 3) ALL(o, 10) { float sum = b2[o]; ALL(i, 8) sum += w2[o * 8 + i] * h[r * 8 + i];
        rows[r * 10 + o] = sum; } }
APART void transpose(void) { ALL(r, 3) ALL(o, 10) copy[o * 3 + r] = rows[r * 10 + o]; }
APART void join(void) { ALL(i, 6) copy[i] = second[i]; ALL(i, 10) copy[6 + i] = y[i]; }
#define STEM READ; dense(h, x, w1, b1, HIDDEN, INPUTS); activate(h)
#define ROWS STEM; batch()
#define HEADS STEM; dense(y, h, w2, b2, 10, HIDDEN); dense(second, h, w3, b1, 6, HIDDEN)
"""
HIDDEN = np.maximum(WEIGHTS["w1"] @ FRESH + WEIGHTS["b1"], 0)
ROWS = HIDDEN[:24].reshape(3, 8) @ WEIGHTS["w2"].ravel()[:80].reshape(10, 8).T + WEIGHTS["b2"]
FIRST = WEIGHTS["w2"] @ HIDDEN + WEIGHTS["b2"]
SECOND = WEIGHTS["w3"][:6] @ HIDDEN + WEIGHTS["b1"][:6]
MANY = "READ; dense(h, x, w1, b1, 32, 24); activate(h); dense(g, h, w3, b1, 32, 32);"
WORST = "RUN; int best = LOW(y, 10);"


def cases(bodies):
    return table({name: PARTS + body for name, body in bodies.items()})


@cases(
    {
        "transposed, printed": "ROWS; transpose(); LIST(copy, 30);",
        "transposed, picked": "ROWS; transpose(); SAY(TOP(copy, 30));",
        "in main": "ROWS; ALL(i, 30) copy[i] = rows[i % 3 * 10 + i / 3]; LIST(copy, 30);",
        "joined, printed": "HEADS; join(); LIST(copy, 16);",
        "joined, label": "HEADS; join(); puts(LABEL(TOP(copy, 16) % 10));",
        "joined by memcpy": """HEADS; volatile int n = 24; memcpy(copy, second, n);
            memcpy(copy + 6, y, n + 16); SAY(TOP(copy, 16));""",
        "copy that is not printed": "ROWS; transpose(); LIST(rows, 30);",
    }
)
def test_output_is_the_buffer_that_is_shown(tmp_path, body, sample, flags):
    result = program_of(tmp_path, body, *flags).decompile(sample)
    assert_verified(result)
    shown = body.removeprefix(PARTS)
    expected = (
        np.append(SECOND, FIRST) if "HEADS" in shown else ROWS if "LIST(rows" in shown else ROWS.T
    )
    assert len(result.model.graph.output) == 1
    error = np.abs(predict(result.model, FRESH) - expected.ravel()).max()
    assert error < TOLERANCE * np.abs(expected).max()


@cases(
    {
        "second head": "HEADS; SAY(TOP(y, 10)); SAY((TOP(second, 6) + 1) % 6);",
        "beside a listed head": "HEADS; LIST(second, 6); SAY(TOP(y, 9));",
        "each row": "ROWS; ALL(r, 3) SAY(TOP(rows + 10 * r, 9));",
        "last row": "ROWS; ALL(r, 3) SAY((TOP(rows + 10 * r, 10) + r / 2) % 10);",
        "index of another order": "ROWS; int i = TOP(rows, 30); SAY(i % 10 * 3 + i / 10);",
        "second best": "RUN; RANK; SAY(order[1]);",
        "label of the second best": "RUN; RANK; puts(LABEL(order[1]));",
        "label of only some": "RUN; puts(LABEL(TOP(y, 7)));",
        "label of all but the last": f"{MANY} puts(LABEL(TOP(g, 31) % 10));",
        "label of all but the first": f"{MANY} puts(LABEL(TOP(g + 1, 31) % 10));",
        "label of large scores": "RUN; int i = TOP(y, 10); puts(LABEL(y[i] > 300 ? 5 : i));",
        "labels of rows": "ROWS; ALL(r, 3) puts(LABEL(TOP(rows + 10 * r, 4)));",
        "next to the lowest": f"{WORST} SAY((best + 3) % 10);",
    }
)
def test_pick_that_is_not_the_best(tmp_path, body, sample, flags):
    assert_refused(program_of(tmp_path, body, *flags).decompile(sample), "output")


@cases(
    {
        "two heads": "HEADS; SAY(TOP(y, 10)); SAY(TOP(second, 6));",
        "labels of two heads": "HEADS; puts(LABEL(TOP(y, 10))); puts(LABEL(TOP(second, 6)));",
        "each row": 'ROWS; ALL(r, 3) printf("row %d: %d ", r, TOP(rows + 10 * r, 10));',
        "last row": "ROWS; SAY(TOP(rows + 20, 10));",
        "labels of rows": "ROWS; ALL(r, 3) puts(LABEL(TOP(rows + 10 * r, 10)));",
        "peak": "ROWS; int i = TOP(rows, 30); SAY(i / 10); SAY(i % 10);",
        "counts": "ROWS; int n[10] = {0}; ALL(r, 3) n[TOP(rows + 10 * r, 10)]++; EACH SAY(n[i]);",
        "three labels": 'RUN; RANK; ALL(i, 3) printf("%s ", LABEL(order[i]));',
        "label or unsure": 'RUN; int i = TOP(y, 10); puts(y[i] > 1.5f ? LABEL(i) : "unsure");',
        "labels above a threshold": 'RUN; EACH if (y[i] > 0) printf("%s ", LABEL(i));',
        "sorted copy": """int by_size(const float *a, const float *b) { return *a < *b ? 1 : -1; }
            RUN; memcpy(copy, y, sizeof y); qsort(copy, 10, 4, by_size); LIST(copy, 3);""",
        "index of the lowest": f"{WORST} SAY(best);",
        "label of the lowest": f"{WORST} puts(LABEL(best));",
    }
)
def test_pick_that_is_accounted_for(tmp_path, body, sample, flags):
    result = program_of(tmp_path, body, *flags).decompile(sample)
    assert_verified(result)
    assert ("picks the lowest" in result.stdout) == (WORST in body)
