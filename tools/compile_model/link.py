"""Link a compiler's output with a host program."""

import json
import os
import shlex
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import onnx

from compile_model.errors import CompileError
from compile_model.source import Source, shape_of, type_table

HOST = Path(__file__).parent / "host"
MAIN = HOST / "main.c"


@dataclass(frozen=True)
class Parts:
    """What a recipe hands to the linker."""

    host: str
    """The file under host/ that implements model.h."""
    objects: Sequence[Path]
    libraries: Sequence[Path]
    system_libraries: Sequence[str] = ()
    has_main: bool = False
    """Whether the host is a whole program instead."""
    include_folders: Sequence[Path] = ()
    macros: dict[str, str] = field(default_factory=dict)
    embedded: dict[str, Path] = field(default_factory=dict)
    """Files to embed, by symbol, aligned to 64 bytes. A NUL follows each, at SYMBOL_end."""


def tensor_macros(model: onnx.ModelProto) -> dict[str, str]:
    """For host/buffers.c and its users. The outputs must have fixed shapes."""
    ports = (*model.graph.input, *model.graph.output)
    return {
        "MODEL_TENSOR_TYPES": type_table(ports),
        "MODEL_ONNX_TYPES": ",".join(str(port.type.tensor_type.elem_type) for port in ports),
        "MODEL_TENSOR_RANKS": ",".join(str(len(shape_of(port))) for port in ports),
        "MODEL_TENSOR_DIMS": "".join(f"{dim}," for port in ports for dim in shape_of(port)) + "0",
        "MODEL_TENSOR_NAMES": ",".join(json.dumps(port.name, ensure_ascii=False) for port in ports),
    }


def link(
    parts: Parts, source: Source, work: Path, *, keep_symbols: bool, main: Path = MAIN
) -> Path:
    """Make the executable in the folder `work`, and return its path."""
    program = work / "program"
    assembly = work / "embedded.s"
    assembly.write_text(_embedding(parts.embedded))
    command = [
        *shlex.split(os.environ.get("CC", "cc")),
        *("-std=c11", "-O2", "-Wall", "-Wextra"),
        f"-DMODEL_INPUTS={len(source.input_sizes)}",
        f"-DMODEL_OUTPUTS={len(source.model.graph.output)}",
        f"-DMODEL_INPUT_SIZES={','.join(map(str, source.input_sizes))}",
        *(f"-D{name}={value}" for name, value in parts.macros.items()),
        *(f"-isystem{folder}" for folder in parts.include_folders),
        *([] if parts.has_main else [f"-iquote{HOST}", str(main)]),
        *map(str, (HOST / parts.host, assembly, *parts.objects)),
        # The runtime registers its functions on loading, so it may be needed but never named.
        "-Wl,--no-as-needed",
        *map(str, parts.libraries),
        *(f"-Wl,-rpath,{library.parent}" for library in parts.libraries),
        *(f"-l{name}" for name in (*parts.system_libraries, "m")),
        # AOTInductor's weights lack the note that says so.
        "-Wl,-z,noexecstack",
        # TVM's debug information is of no use without its sources, and it names operators.
        "-Wl,--strip-debug" if keep_symbols else "-Wl,--strip-all",
        *("-o", str(program)),
    ]
    try:
        status = subprocess.run(command, check=False).returncode
    except OSError as error:
        raise CompileError(f"cannot run the C compiler '{command[0]}': {error.strerror}") from error
    if status != 0:
        raise CompileError(f"the C compiler '{command[0]}' failed with status {status}")
    return program


def _embedding(files: dict[str, Path]) -> str:
    lines = ['.section .note.GNU-stack,"",@progbits', ".section .rodata"]
    for symbol, path in files.items():
        lines += [f".globl {symbol}, {symbol}_end", ".balign 64", f'{symbol}: .incbin "{path}"']
        lines += [f"{symbol}_end: .byte 0"]
    return "\n".join(lines) + "\n"
