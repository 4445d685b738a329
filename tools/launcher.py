"""Start a tool under a Python that has the packages it needs."""

import importlib.util
import os
import sys
from pathlib import Path


def require_packages(*packages: str) -> None:
    """Return if the packages can be imported; otherwise restart under the checkout's .venv."""
    missing = [name for name in packages if importlib.util.find_spec(name) is None]
    if not missing:
        return
    venv = Path(__file__).resolve().parent.parent / ".venv"
    python = venv / "bin" / "python"
    # The prefix test keeps an incomplete .venv from restarting itself for ever.
    if python.exists() and Path(sys.prefix).resolve() != venv.resolve():
        os.execv(python, [str(python), *sys.argv])
    sys.exit(
        f"{Path(sys.argv[0]).name}: missing Python packages ({', '.join(missing)}); "
        "install requirements.txt into the checkout's .venv"
    )
