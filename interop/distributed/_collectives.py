"""The collectives, on arguments that the ranks have agreed on."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Concatenate, ParamSpec

import adapter as ad
from adapter._core.dtype import ARITHMETIC
from adapter.ops._dispatch import row_major
from adapter.ops._options import as_choice

from ._wire import Wire

_Arguments = ParamSpec("_Arguments")
_Collective = Callable[Concatenate[Wire, str, _Arguments], ad.Tensor]

_REDUCTIONS: dict[str, Callable[[ad.Tensor], ad.Tensor]] = {
    "sum": lambda parts: parts.sum(0, dtype=parts.dtype),
    "mean": lambda parts: parts.mean(0),
    "max": lambda parts: parts.amax(0),
    "min": lambda parts: parts.amin(0),
}
# The libraries round a 16-bit sum at every rank, lack some dtypes, and may lose NaN in a maximum.
_SUMMED_ON_THE_WAY = (ad.float32, ad.float64, ad.int32, ad.int64, ad.complex64, ad.complex128)


def even_counts(total: int, parts: int) -> list[int]:
    """As in `tensor_split`, the first parts are longer by one."""
    return [total // parts + (part < total % parts) for part in range(parts)]


def as_reduction(reduction: str, dtype: ad.DType) -> str:
    as_choice("op", reduction, _REDUCTIONS)
    if dtype.is_complex:
        is_defined = reduction in ("sum", "mean")
    else:
        is_defined = dtype in ARITHMETIC and (reduction != "mean" or dtype.is_floating_point)
    if not is_defined:
        raise TypeError(f"x is {dtype}, which has no {reduction!r}; cast it first")
    return reduction


def _in_step(collective: _Collective[_Arguments]) -> _Collective[_Arguments]:
    @functools.wraps(collective)
    def run(wire: Wire, op: str, /, *args: _Arguments.args, **kw: _Arguments.kwargs) -> ad.Tensor:
        with wire.in_step(op):
            return collective(wire, op, *args, **kw)

    return run


@_in_step
def all_reduce(wire: Wire, op: str, x: ad.Tensor, reduction: str = "sum") -> ad.Tensor:
    if reduction == "sum" and x.dtype in _SUMMED_ON_THE_WAY:
        dense = row_major(x)
        wire.sum(op, dense)
    else:
        part = reduce_scatter(wire, op, x.reshape(-1), reduction)
        dense = _row_major_target(x)
        wire.gather(op, dense, row_major(part), even_counts(x.numel(), wire.size))
    return x if dense is x else x.copy_(dense)


@_in_step
def broadcast(wire: Wire, op: str, x: ad.Tensor, source: int) -> ad.Tensor:
    is_source = wire.rank == source
    dense = row_major(x) if is_source else _row_major_target(x)
    wire.broadcast(op, dense, source)
    return x if is_source or dense is x else x.copy_(dense)


@_in_step
def reduce_scatter(wire: Wire, op: str, x: ad.Tensor, reduction: str) -> ad.Tensor:
    """Along the first axis."""
    sent = even_counts(x.shape[0], wire.size)
    parts = all_to_all(wire, op, x, [sent[wire.rank]] * wire.size, sent)
    return _REDUCTIONS[reduction](parts.reshape(wire.size, sent[wire.rank], *x.shape[1:]))


@_in_step
def all_to_all(
    wire: Wire, op: str, x: ad.Tensor, received: Sequence[int], sent: Sequence[int]
) -> ad.Tensor:
    out = ad.empty(sum(received), *x.shape[1:], dtype=x.dtype, device=x.device)
    wire.exchange(op, out, row_major(x), received, sent)
    return out


@_in_step
def all_gather(wire: Wire, op: str, x: ad.Tensor, axis: int, lengths: Sequence[int]) -> ad.Tensor:
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    counts = [length * math.prod(before + after) for length in lengths]
    flat = ad.empty(sum(counts), dtype=x.dtype, device=x.device)
    wire.gather(op, flat, row_major(x), counts)
    if math.prod(before) <= 1:
        return flat.reshape(*before, sum(lengths), *after)
    parts = zip(flat.split(counts), lengths, strict=True)
    return ad.ops.cat([part.reshape(*before, length, *after) for part, length in parts], axis)


def _row_major_target(x: ad.Tensor) -> ad.Tensor:
    return x if x.is_contiguous() else ad.empty(x.shape, dtype=x.dtype, device=x.device)
