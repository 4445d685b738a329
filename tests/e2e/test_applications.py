"""Whole applications, from the user's file to what is printed."""

import io
import sys
import wave
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from PIL import Image
from skl2onnx import to_onnx
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from helpers import (
    PRODUCT,
    ROOT,
    TOLERANCE,
    assert_verified,
    compile_c,
    decompile,
    op_counts,
    run,
    shape_of,
)
from models import demo
from small_programs import FRESH, SAMPLE, WEIGHTS, c_program, model_of, normal, predict

EXAMPLE = ROOT / "examples/classify.py"
SIDE = 32


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def photo(name, seed):
    """Writes a JPEG file, and returns its pixels as they are decoded."""
    coarse = np.random.default_rng(seed).integers(0, 256, (4, 4, 3), "u1")
    Image.fromarray(coarse).resize((SIDE, SIDE)).save(name)
    return np.asarray(Image.open(name))


def assert_close(actual, expected):
    assert actual.shape == expected.shape
    assert np.abs(actual - expected).max() <= TOLERANCE * np.abs(expected).max()


def scores_of(x):
    hidden = np.maximum(WEIGHTS["w1"] @ x + WEIGHTS["b1"], 0)
    return WEIGHTS["w2"] @ hidden + WEIGHTS["b2"]


def assert_classifies_photos(command, order=slice(None)):
    """`order` is that of the decoder's channels."""
    onnx.save(demo(), "model.onnx")
    photo("photo.jpg", 0)
    result = decompile(*command, "model.onnx", "photo.jpg")
    assert_verified(result)
    (port,) = result.model.graph.input
    assert shape_of(port) == [1, SIDE, SIDE, 3]
    assert port.type.tensor_type.elem_type == onnx.TensorProto.UINT8
    assert ".pyc" not in result.stdout
    assert "note:" not in result.stderr
    for seed in (1, 2):
        scores = predict(result.model, photo("fresh.jpg", seed)[..., order])
        lines = run(*command, "model.onnx", "fresh.jpg").stdout.replace(":", "").splitlines()
        shown = np.array([line.split()[-2:] for line in lines], float)
        assert list(shown[:, 0]) == list(np.argsort(-scores)[:5])
        assert np.abs(np.sort(scores)[::-1][:5] - shown[:, 1]).max() < 1e-4
    return result


def test_python_example_in_the_environment_that_its_first_line_names():
    script = Path("app/classify").resolve()
    script.parent.mkdir()
    script.write_text(f"#!{sys.executable}\n{EXAMPLE.read_text()}")
    script.chmod(0o755)
    assert_classifies_photos([script])


@pytest.mark.skipif(not Path("/usr/include/opencv4").exists(), reason="needs OpenCV")
def test_opencv_application_keeps_its_channel_order_out_of_the_weights():
    exe = Path("classify").resolve()
    flags = f"-O2 -s -DSIDE={SIDE} -I/usr/include/opencv4".split()
    libraries = ("-lopencv_dnn", "-lopencv_core", "-l:libopencv_imgcodecs.so.406")
    done = run("c++", *flags, ROOT / "tests/fixtures/classify.cpp", *libraries, "-o", exe)
    assert done.returncode == 0, done.stderr
    result = assert_classifies_photos([exe], slice(None, None, -1))
    assert op_counts(result.model)["Slice"] == 1
    words = ("verify", "--network-only", "model.onnx", "--", exe, "model.onnx", "photo.jpg")
    done = run(PRODUCT, *words)
    assert done.returncode == 0, done.stdout


GRU = """
    FILE *in = fopen(argv[1], "rb");
    char id[12];
    uint32_t size = 0;
    if (fread(id, 12, 1, in) != 1 || memcmp(id, "RIFF", 4)) return 1;
    do {
        fseek(in, size, SEEK_CUR);
        if (fread(id, 4, 1, in) != 1 || fread(&size, 4, 1, in) != 1) return 1;
    } while (memcmp(id, "data", 4));
    static float state[HIDDEN], a[3 * HIDDEN], b[3 * HIDDEN];
    for (int16_t pcm[INPUTS]; fread(pcm, sizeof pcm, 1, in);) {
        for (int i = 0; i < INPUTS; i++) x[i] = pcm[i] / 32768.f;
        dense(a, x, wx, bx, 3 * HIDDEN, INPUTS);
        dense(b, state, wh, bh, 3 * HIDDEN, HIDDEN);
        for (int i = 0; i < HIDDEN; i++) {
            float z = 1 / (1 + expf(-(a[i] + b[i])));
            float r = 1 / (1 + expf(-(a[HIDDEN + i] + b[HIDDEN + i])));
            float n = tanhf(a[2 * HIDDEN + i] + r * b[2 * HIDDEN + i]);
            state[i] = (1 - z) * n + z * state[i];
        }
        dense(y, state, w2, b2, OUTPUTS, HIDDEN);
        PRINT;
    }
"""


def sound(name, seed, frames):
    samples = (normal(frames, 24, seed=seed) * 6000).astype("i2")
    with wave.open(name, "wb") as file:
        file.setparams((1, 2, 16000, 0, "NONE", ""))
        file.writeframes(samples.tobytes())
    return samples


@pytest.mark.parametrize("frames", [5, 300])
def test_streaming_gru_on_a_wav_file(tmp_path, frames):
    shapes = {"wx": (96, 24), "bx": (96,), "wh": (96, 32), "bh": (96,)}
    arrays = {
        name: normal(*shape, seed=i, scale=0.3) for i, (name, shape) in enumerate(shapes.items())
    }
    exe = c_program(tmp_path, GRU, **arrays).exe
    sound("speech.wav", 0, frames)
    result = decompile(exe, "speech.wav")
    assert_verified(result)
    session = onnxruntime.InferenceSession(result.model.SerializeToString())
    frame, state = session.get_inputs()
    assert frame.type == "tensor(int16)"
    held = np.array(result.report["inputs"][1]["first_value"], "f4").reshape(state.shape)
    outputs = []
    for samples in sound("fresh.wav", 1, 100):
        y, held = session.run(None, {frame.name: samples.reshape(frame.shape), state.name: held})
        outputs.append(y.ravel())
    assert_close(np.concatenate(outputs), np.array(run(exe, "fresh.wav").stdout.split(), "f4"))


CSV_HOST = """
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include "network.c"
int main(int argc, char **argv) {
    FILE *in = fopen(argv[1], "r");
    char line[1000];
    for (fgets(line, sizeof line, in); fgets(line, sizeof line, in);) {
        float row[1][6], odds[1][3];
        for (int i = 0; i < 6; i++)
            row[0][i] = strtof(strtok(i ? NULL : line, ","), NULL);
        network(row, odds);
        printf("%.7f,%.7f,%.7f\\n", odds[0][0], odds[0][1], odds[0][2]);
    }
}
"""


def table(name, seed, count):
    rows = (normal(count, 6, seed=seed) * [1, 5, 20, 0.1, 3, 50] + [0, 9, 70, 1, -4, 300]).round(3)
    np.savetxt(name, rows, "%.3f", ",", header="a,b,c,d,e,f", comments="")
    return rows.astype("f4")


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("count", [1, 20])
def test_classifier_of_csv_rows_from_scikit_learn(count):
    rows = table("training.csv", 0, 90)
    pipeline = make_pipeline(StandardScaler(), MLPClassifier((16,), random_state=0, max_iter=30))
    pipeline.fit(rows, np.arange(90) % 3)
    options = {StandardScaler: {"div": "div"}, MLPClassifier: {"zipmap": False}}
    model = to_onnx(pipeline, rows[:1], options=options, target_opset=17)
    for port in (*model.graph.input, *model.graph.output):
        port.type.tensor_type.shape.dim[0].dim_value = 1
    extractor = onnx.utils.Extractor(onnx.shape_inference.infer_shapes(model))
    onnx.save(extractor.extract_model(["X"], ["probabilities"]), "network.onnx")
    compiler = Path(sys.executable).with_name("emx-onnx-cgen")
    done = run(compiler, "compile", "--model-name", "network", "network.onnx", "network.c")
    assert done.returncode == 0, done.stderr
    Path("host.c").write_text(CSV_HOST)
    exe = compile_c(Path("host.c"), Path("program").resolve(), "-w")
    table("rows.csv", 1, count)
    result = decompile(exe, "rows.csv")
    assert_verified(result)
    actual = np.stack([predict(result.model, row) for row in table("fresh.csv", 2, 30)])
    assert_close(actual, np.loadtxt(io.StringIO(run(exe, "fresh.csv").stdout), delimiter=","))
    assert_close(actual, pipeline.predict_proba(table("fresh.csv", 2, 30)))


HEADERS = {
    "npy": """unsigned char head[10]; fread(head, 10, 1, in);
        if (memcmp(head + 1, "NUMPY", 5)) return 1;
        fseek(in, head[8] + 256 * head[9], SEEK_CUR); fread(x, sizeof x, 1, in);""",
    "ppm": """int width, height; unsigned char pixels[24];
        if (fscanf(in, "P6 %d %d 255", &width, &height) != 2 || width * height != 8) return 1;
        fgetc(in); fread(pixels, 24, 1, in);
        for (int i = 0; i < 24; i++) x[i] = pixels[i] / 128.f - 1;""",
}


@pytest.mark.parametrize("kind", HEADERS)
def test_model_begins_behind_the_header(tmp_path, kind):
    body = f'FILE *in = fopen(argv[1], "rb"); {HEADERS[kind]} network(); PRINT;'
    pixels = np.random.default_rng(0).integers(0, 256, (2, 2, 4, 3), "u1")
    np.save("in.npy", SAMPLE)
    Image.fromarray(pixels[0]).save("in.ppm")
    result = decompile(c_program(tmp_path, body).exe, f"in.{kind}")
    assert_verified(result)
    assert result.report["inputs"][0]["offset"] == {"npy": 128, "ppm": 11}[kind]
    fresh, floats = (FRESH, FRESH) if kind == "npy" else (pixels[1], pixels[1].ravel() / 128 - 1)
    assert_close(predict(result.model, fresh), scores_of(floats))


def test_input_that_is_an_array_of_the_executable(tmp_path):
    filters = normal(4, 3, 3, seed=2)
    stores = "".join(f"w[{i}] = {float(v).hex()}f;" for i, v in enumerate(filters.ravel()))
    body = f"""float *w = malloc(36 * sizeof *w), *map = malloc(400 * sizeof *map); {stores}
        for (int o = 0; o < 4; o++) for (int r = 0; r < 10; r++) for (int c = 0; c < 10; c++) {{
            float sum = 0;
            for (int i = 0; i < 9; i++) sum += picture[(r + i / 3) * 12 + c + i % 3] * w[o * 9 + i];
            map[o * 100 + r * 10 + c] = sum > 0 ? sum : 0;
        }}
        dense(y, map, last, b2, OUTPUTS, 400); PRINT;"""
    arrays = {"picture": normal(12, 12), "last": normal(10, 400, seed=1, scale=0.1)}
    result = decompile(c_program(tmp_path, body, "-O1", "-Dstatic=", **arrays).exe)
    assert_verified(result)
    fresh = normal(12, 12, seed=5)
    windows = np.lib.stride_tricks.sliding_window_view(fresh, (3, 3))
    maps = np.maximum(np.einsum("rcij,oij->orc", windows, filters), 0)
    assert_close(predict(result.model, fresh), arrays["last"] @ maps.ravel() + WEIGHTS["b2"])


def test_numbers_that_are_formatted_after_arithmetic_in_double_precision(tmp_path):
    body = 'READ; network(); for (int i = 9; i >= 0; i--) printf("%.12f\\n", y[i] * 100.1 + 7);'
    result = c_program(tmp_path, body).decompile()
    assert_verified(result)
    actual = predict(result.model, FRESH)
    assert actual.dtype == np.float64
    assert_close(actual, scores_of(FRESH)[::-1] * 100.1 + 7)


@pytest.mark.parametrize(("count", "op"), [(1, "ArgMax"), (3, "TopK")])
def test_best_classes_that_are_written_are_a_node(tmp_path, count, op):
    body = f"""READ; network(); int64_t best[{count}]; char is_taken[OUTPUTS] = {{0}};
        for (int k = 0; k < {count}; k++) {{
            best[k] = -1;
            for (int i = 0; i < OUTPUTS; i++)
                if (!is_taken[i] && (best[k] < 0 || y[i] > y[best[k]])) best[k] = i;
            is_taken[best[k]] = 1;
        }}
        store(argv[2], best, sizeof best);"""
    result = c_program(tmp_path, body).decompile()
    assert_verified(result)
    assert op_counts(result.model)[op] == 1
    for x in normal(10, 24, seed=7):
        assert list(predict(result.model, x)) == list(np.argsort(-scores_of(x))[:count])


STEPS = """READ; for (int i = 0; i < INPUTS; i++) x[i] = (x[i] + 0.4f) / 0.3f;
    network(); for (int i = 0; i < OUTPUTS; i++) y[i] = 1 / (1 + expf(-y[i])); %s WRITE;"""


def test_network_only_leaves_out_the_steps_and_lists_them(tmp_path):
    program = c_program(tmp_path, STEPS % "")
    result = program.decompile(SAMPLE, "--network-only")
    assert_verified(result)
    assert op_counts(result.model) == {"Gemm": 2, "Relu": 1}
    assert_close(predict(result.model, FRESH), scores_of(FRESH))
    steps = {side: [step["op"] for step in of] for side, of in result.report["left_out"].items()}
    assert steps == {"before": ["Add", "Div"], "after": ["Sigmoid"]}


@pytest.mark.parametrize(
    ("bypass", "options", "is_same"),
    [("", ["--network-only"], True), ("", [], False), ("y[0] += x[3];", ["--network-only"], False)],
)
def test_network_only_matches_a_source_without_steps(tmp_path, bypass, options, is_same):
    onnx.save(model_of(), "source.onnx")
    command = c_program(tmp_path, STEPS % bypass).command()
    done = run(PRODUCT, "verify", *options, "source.onnx", "--", *command)
    assert done.returncode in ((0,) if is_same else (1, 4)), done.stdout


def test_network_on_the_file_that_is_read_second(tmp_path):
    body = """READ; static float z[INPUTS], scores[OUTPUTS]; load(argv[2], z, sizeof z);
        __attribute__((noipa)) void other(void) {
            dense(g, z, table, b1, HIDDEN, INPUTS); activate(g);
            dense(scores, g, w3, b2, OUTPUTS, HIDDEN);
        }
        other(); network(); PRINT;
        for (int i = 0; i < OUTPUTS; i++) printf("%.9g\\n", scores[i]);"""
    SAMPLE.tofile("first.raw")
    SAMPLE[::-1].tofile("second.raw")
    exe = c_program(tmp_path, body).exe
    result = decompile(exe, "first.raw", "second.raw", options=["--network", 1])
    assert_verified(result)
    hidden = np.maximum(WEIGHTS["table"][:32] @ FRESH + WEIGHTS["b1"], 0)
    assert_close(predict(result.model, FRESH), WEIGHTS["w3"][:10] @ hidden + WEIGHTS["b2"])
