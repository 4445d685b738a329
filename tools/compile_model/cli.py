"""The command line of compile-model."""

import argparse
import sys
from pathlib import Path

from compile_model import ALL_RECIPES, FORMS, CompileError, compile_model, export_model


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="compile-model",
        description="Compile an ONNX model into a program, to be run as EXE IN [OUT].",
    )
    parser.add_argument("model", type=Path, metavar="MODEL.onnx")
    parser.add_argument("--with", dest="recipe", required=True, choices=ALL_RECIPES)
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="EXE")
    parser.add_argument("--keep-symbols", action="store_true", help="do not strip the program")
    parser.add_argument(
        "--scramble-names",
        action="store_true",
        help="replace the embedded names of operators and kernels with meaningless ones",
    )
    parser.add_argument(
        "--form", choices=FORMS, help="make no program: put the compiler's files in the folder EXE"
    )
    arguments = parser.parse_args()
    if arguments.form and (arguments.keep_symbols or arguments.scramble_names):
        parser.error("--form leaves the compiler's files as they are")
    try:
        if arguments.form:
            export_model(arguments.model, arguments.recipe, arguments.form, arguments.output)
            return 0
        compile_model(
            arguments.model,
            arguments.recipe,
            arguments.output,
            keep_symbols=arguments.keep_symbols,
            scramble_names=arguments.scramble_names,
        )
    except CompileError as error:
        print(f"compile-model: {error}", file=sys.stderr)
        return 1
    return 0
