"""Tiled and vectorised CPU schedules. Relax has none of its own short of hours of tuning."""

import contextlib
from typing import Any

from tvm import s_tir, tirx

_TILE_ROWS = 4


def schedule_kernels(module: Any, width: int) -> None:
    """Schedule every kernel of a legalised and fused module, in place, for `width` lanes."""
    for name, function in module.functions_items():
        if isinstance(function, tirx.PrimFunc):
            schedule = s_tir.Schedule(function, error_render_level="none")
            # Each step is valid alone, so a kernel of unusual form keeps those that applied.
            with contextlib.suppress(s_tir.ScheduleError):
                _schedule(schedule, width)
            module[name] = schedule.mod["main"]


def _schedule(schedule: Any, width: int) -> None:
    _inline_elementwise(schedule)
    blocks = _blocks(schedule)
    reductions = [block for block in blocks if _reduces(schedule, block)]
    if len(reductions) == 1 and _is_contraction(schedule, reductions[0]):
        _tile_contraction(schedule, reductions[0], width)
        return
    for block in blocks:
        if not _reduces(schedule, block) and not _reduces_later(schedule, block):
            _vectorise_innermost(schedule, block, width)


def _blocks(schedule: Any) -> list[Any]:
    return list(schedule.get_child_blocks(schedule.get_sblock("root")))


def _is_reduction_axis(axis: Any) -> bool:
    return bool(axis.iter_type == tirx.IterVar.CommReduce)


def _reduces(schedule: Any, block: Any) -> bool:
    return any(map(_is_reduction_axis, schedule.get(block).iter_vars))


def _reduces_later(schedule: Any, block: Any) -> bool:
    return any(_reduces(schedule, consumer) for consumer in schedule.get_consumers(block))


def _is_contraction(schedule: Any, block: Any) -> bool:
    statement = schedule.get(block)
    return len(statement.reads) == 2 and not all(map(_is_reduction_axis, statement.iter_vars))


def _inline_elementwise(schedule: Any) -> None:
    """Merge chains of elementwise blocks. Padding stays apart, out of the reduction's loops."""
    for block in _blocks(schedule):
        if schedule.get_consumers(block) and not (
            _reduces(schedule, block) or _reduces_later(schedule, block)
        ):
            with contextlib.suppress(s_tir.ScheduleError):
                schedule.compute_inline(block)


def _tile_contraction(schedule: Any, block: Any, width: int) -> None:
    """Accumulate a few rows of one vector each in registers, then apply the epilogue to them.

    The vector runs along the last output axis. The rows are channels for a convolution.
    """
    axes = schedule.get(block).iter_vars
    loops = list(zip(schedule.get_loops(block), map(_is_reduction_axis, axes), strict=True))
    spatial = [loop for loop, reduces in loops if not reduces]
    reduction = [loop for loop, reduces in loops if reduces]
    if not schedule.get_consumers(block):
        schedule.cache_write(block, 0, "global")

    tile = []
    if len(spatial) > 1:
        rows = 1 if len(spatial) > 2 else 0
        spatial[rows], row = _split(schedule, spatial[rows], _TILE_ROWS)
        tile.append(row)
    spatial[-1], lanes = _split(schedule, spatial[-1], width)
    schedule.reorder(*spatial, *reduction, *tile, lanes)

    for epilogue in schedule.get_consumers(block):
        with contextlib.suppress(s_tir.ScheduleError):
            schedule.reverse_compute_at(epilogue, spatial[-1], preserve_unit_loops=True)
            schedule.vectorize(schedule.get_loops(epilogue)[-1])
    for row in tile:
        schedule.unroll(row)
    schedule.vectorize(lanes)
    schedule.decompose_reduction(block, reduction[0])


def _vectorise_innermost(schedule: Any, block: Any, width: int) -> None:
    if loops := schedule.get_loops(block):
        schedule.vectorize(_split(schedule, loops[-1], width)[1])


def _split(schedule: Any, loop: Any, limit: int) -> list[Any]:
    """Split off the largest inner loop up to `limit` that leaves no remainder."""
    extent = schedule.get(loop).extent
    size = int(extent) if isinstance(extent, tirx.IntImm) else 1
    factor = max(factor for factor in range(1, limit + 1) if size % factor == 0)
    return list(schedule.split(loop, [None, factor]))
