"""What `cat` does, once its arguments are sorted out."""

from __future__ import annotations

import functools

from .._core.dtype import promote
from .._core.value import Value
from ._options import as_axis


def concatenate(tensors: tuple[Value, ...], dim: int, *, out: Value | None = None) -> Value:
    """`out` only declares the parameter: `program.result` supplies it."""
    program = tensors[0].program
    dtype = functools.reduce(promote, [x.dtype for x in tensors])
    parts = [x for x in tensors if x.shape != (0,)] or [tensors[0]]
    first = parts[0]
    if not first.shape:
        raise ValueError(f"{first.name} has no axes to join along")
    axis = as_axis("dim", dim, first.ndim)
    before, after = first.shape[:axis], first.shape[axis + 1 :]
    for x in parts:
        if (x.ndim, x.shape[:axis], x.shape[axis + 1 :]) != (first.ndim, before, after):
            raise ValueError(
                f"{x.name} has shape {x.shape}, but {first.name} has shape {first.shape}, and "
                f"they may differ only along dim {dim}"
            )
    out = program.result((*before, sum(x.shape[axis] for x in parts), *after), dtype)
    start = 0
    for x in parts:
        program.copy(out.narrow(axis, start, x.shape[axis]), x)
        start += x.shape[axis]
    return out
