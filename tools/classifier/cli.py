"""The command line. `train` and `compare` need PyTorch, and the others the compilers' packages."""

import argparse
import pickle
from collections import defaultdict
from pathlib import Path

from classifier import evaluation
from classifier.dataset import fingerprint, read_dataset, write_dataset
from classifier.programs import read_program
from classifier.vocabulary import LABELS, MAKER_OF_RECIPE

_ROOT = Path(__file__).resolve().parents[2]


def _compile(options: argparse.Namespace) -> None:
    from classifier.corpus import add_programs

    add_programs(options.corpus / options.version, options.recipe, options.count)


def _gather(options: argparse.Namespace) -> None:
    write_dataset(options.bin2onnx, options.corpus)


def _train(options: argparse.Namespace) -> None:
    from classifier import network, training

    network.save(
        training.train_features(read_dataset(options.corpus), options.passes), options.output
    )


def _measure(options: argparse.Namespace) -> None:
    from classifier.corpus import compile_labelled

    trained_on = {fingerprint(example.mnemonics) for example in read_dataset(options.corpus)}
    by_version: defaultdict[tuple[str, str], evaluation.Results] = defaultdict(evaluation.Results)
    for path in options.programs:
        compile_labelled(path.with_suffix("").with_suffix(".onnx"), path.suffixes[-2][1:], path)
        program = read_program(path)
        results = by_version[program.maker, path.resolve().parent.name]
        evaluation.measure(options.bin2onnx, program, results, with_formulas=options.formulas)
    rows = evaluation.pooled(by_version)
    print(*evaluation.mistakes(by_version), *evaluation.table(rows, trained_on), sep="\n")
    fresh = {row: evaluation.unseen(results, trained_on) for row, results in rows.items()}
    (options.corpus / "unseen.pickle").write_bytes(pickle.dumps(fresh))
    if options.others:
        print(*evaluation.false_alarms(options.bin2onnx, options.others), sep="\n")


def _compare(options: argparse.Namespace) -> None:
    from classifier import training

    lstm = training.train_lstm(read_dataset(options.corpus), options.passes)
    for row, outcomes in pickle.loads((options.corpus / "unseen.pickle").read_bytes()).items():
        rights = []
        for one in outcomes:
            scores = lstm([lstm.tokens(one.example.mnemonics)])[0, : len(LABELS)]
            chosen = {LABELS[at] for at in range(len(LABELS)) if scores[at] > 0}
            rights.append(chosen | {LABELS[scores.argmax()]} == one.example.labels)
        print(*row, f"{evaluation.share(rights)} of {len(rights)}")


def main() -> None:
    parser = argparse.ArgumentParser(description="Train and measure the classifier of inspect.")
    parser.add_argument("--corpus", type=Path, default=_ROOT / "build/corpus")
    parser.add_argument("--bin2onnx", type=Path, default=_ROOT / "build/bin2onnx")
    commands = parser.add_subparsers(required=True)

    command = commands.add_parser("compile", help="add one compiler's programs to the corpus")
    command.add_argument("version", help="a name for the installed compiler, such as tvm-0.8")
    command.add_argument("recipe", choices=MAKER_OF_RECIPE)
    command.add_argument("count", type=int)
    command.set_defaults(run=_compile)

    command = commands.add_parser("gather", help="read the corpus and other code into a dataset")
    command.set_defaults(run=_gather)

    command = commands.add_parser("train", help="make the weights from the dataset")
    command.add_argument("--passes", type=int, default=40)
    command.add_argument("-o", "--output", type=Path, default=_ROOT / "src/classify/weights.bin")
    command.set_defaults(run=_train)

    command = commands.add_parser("measure", help="judge bin2onnx on programs with symbols")
    command.add_argument("programs", type=Path, nargs="+", metavar="DIR/MODEL.RECIPE.symbols")
    command.add_argument("--formulas", action="store_true", help="also decompile them")
    command.add_argument("--others", type=int, metavar="N", help="also inspect N system files")
    command.set_defaults(run=_measure)

    command = commands.add_parser("compare", help="train the LSTM, and judge it as `measure` did")
    command.add_argument("--passes", type=int, default=10)
    command.set_defaults(run=_compare)

    options = parser.parse_args()
    options.run(options)
