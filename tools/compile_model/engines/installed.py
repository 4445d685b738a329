"""Where `tools/setup ENGINE` puts an engine's packages."""

from pathlib import Path

_ROOT = Path(__file__).resolve().parents[3] / ".venv" / "engines"


def folder_of(engine: str) -> Path:
    return _ROOT / engine


def why_missing(engine: str) -> str | None:
    """tools/setup leaves a copy of the engine's requirements once it has installed them."""
    wanted = Path(__file__).with_name(f"{engine}.txt")
    found = folder_of(engine) / "requirements.txt"
    if not wanted.exists() or (found.exists() and found.read_text() == wanted.read_text()):
        return None
    return f"{engine} is not installed; run tools/setup {engine}"
