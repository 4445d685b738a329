"""Run a compiler's commands."""

import subprocess
import sys
from pathlib import Path

from compile_model.errors import CompileError, last_line


def installed(name: str) -> Path:
    """A command that a package of requirements.txt has brought."""
    return Path(sys.prefix, "bin", name)


def run_step(failure: str, work: Path, *command: str | Path) -> None:
    """`failure` begins the message, which goes on with the command's first complaint."""
    try:
        done = subprocess.run(command, cwd=work, capture_output=True, text=True, check=False)
    except OSError as error:
        raise CompileError(f"{failure}: cannot run {command[0]}: {error.strerror}") from error
    if done.returncode != 0:
        said = done.stdout + done.stderr
        cause = next((line for line in said.splitlines() if "error: " in line), last_line(said))
        raise CompileError(f"{failure}: {cause[:300]}")
