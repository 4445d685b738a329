"""The memory of a process and all its descendants together."""

import threading
import time
from collections.abc import Iterator
from pathlib import Path

_SHORTEST_PAUSE = 0.02
_PAUSE_PER_SAMPLE_TIME = 25
"""A sample walks the page tables, so a large program is sampled less often."""


def watch_peak(root: int, sharer: str, done: threading.Event) -> int:
    """The highest sampled sum of proportional set sizes below `root`, in bytes, until `done`.

    A child of the process named `sharer` has that process's own memory until it runs a program.
    """
    peak, pause = 0, _SHORTEST_PAUSE
    while not done.wait(pause):
        start = time.thread_time()
        peak = max(peak, sum(_proportional_bytes(pid) for pid in _descendants(root, sharer)))
        pause = max(_SHORTEST_PAUSE, _PAUSE_PER_SAMPLE_TIME * (time.thread_time() - start))
    return peak


def _read(path: Path) -> str:
    """Empty if the process has gone."""
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""


def _children(pid: int) -> list[int]:
    try:
        threads = list(Path(f"/proc/{pid}/task").iterdir())
    except OSError:
        return []
    return [int(child) for thread in threads for child in _read(thread / "children").split()]


def _descendants(pid: int, sharer: str, below_sharer: bool = False) -> Iterator[int]:
    for child in _children(pid):
        is_sharer = _read(Path(f"/proc/{child}/comm")).rstrip("\n") == sharer[:15]
        if not (is_sharer and below_sharer):
            yield child
            yield from _descendants(child, sharer, is_sharer)


def _proportional_bytes(pid: int) -> int:
    lines = _read(Path(f"/proc/{pid}/smaps_rollup")).splitlines()
    return sum(1024 * int(line.split()[1]) for line in lines if line.startswith("Pss:"))
