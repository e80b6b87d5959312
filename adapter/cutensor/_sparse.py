"""Block-sparse tensors."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any

import numpy as np

from .._core.blocks import Pattern
from .._core.device import Device
from .._core.dtype import DType, as_dtype, float32
from .._core.errors import named_errors
from .._core.layout import Shape, Size
from .._core.scopes import refuse_capture
from .._core.tensor import Tensor, TensorLike
from ..ops._exchange import as_tensor
from ..ops._factories import empty
from . import _blocks
from ._dense import FLOATS
from ._dispatch import LocalOp

_PACK = LocalOp("BlockSparseTensor", _blocks.pack)
_CUT = LocalOp("from_dense", _blocks.cut)
_SPREAD = LocalOp("to_dense", _blocks.spread)


class BlockSparseTensor:
    """A tensor whose axes are cut into sections, and that stores only some of the blocks.

    `sections` holds the sizes along each axis. `blocks` maps a block's coordinates, which count
    sections, to its values. They are copied. `dtype` and `device` are theirs unless given.

    >>> x = ad.cutensor.BlockSparseTensor([[1, 1], [2, 1]], {(1, 0): ad.ones(1, 2)})
    >>> x.to_dense().tolist()
    [[0.0, 0.0, 0.0], [1.0, 1.0, 0.0]]
    """

    __slots__ = ("_pattern", "_values")
    __module__ = "adapter.cutensor"
    _pattern: Pattern
    _values: Tensor

    def __init__(
        self,
        sections: Sequence[Sequence[int]],
        blocks: Mapping[Any, TensorLike],
        *,
        dtype: DType | None = None,
        device: Device | str | None = None,
    ) -> None:
        with named_errors("BlockSparseTensor"):
            if not isinstance(blocks, Mapping):
                raise TypeError(f"blocks must map coordinates to tensors; got {blocks!r:.80}")
            self._pattern = _pattern_of(_as_sections(sections), blocks)
            dtype = None if dtype is None else as_dtype(dtype)
            if dtype not in (None, *FLOATS):
                raise TypeError(f"dtype must be floating or complex; got {dtype}")
            given = {_as_ints("coordinates", key): x for key, x in blocks.items()}
            tensors = [as_tensor(given[key], f"block {key}") for key in self._pattern.coordinates]
            if not tensors:
                self._values = empty(0, dtype=dtype or float32, device=device)
                return
            values: Tensor = _PACK.call(tensors, self._pattern, dtype)
            self._values = values if device is None else values.to(device)

    @staticmethod
    def from_dense(
        x: TensorLike,
        sections: Sequence[Sequence[int]],
        coordinates: Iterable[Sequence[int]] | None = None,
    ) -> BlockSparseTensor:
        """A copy of the blocks at `coordinates`.

        Without those it keeps each block that is not all zeros, for which it waits for the device.
        """
        with named_errors("from_dense"):
            dense, cuts = as_tensor(x, "x"), _as_sections(sections)
            if (covered := tuple(map(sum, cuts))) != dense.shape:
                raise ValueError(f"x has shape {dense.shape}, but the sections add up to {covered}")
            kept = _nonzero_blocks(dense, cuts) if coordinates is None else coordinates
            pattern = _pattern_of(cuts, kept)
        return wrap(_CUT.call(dense, pattern), pattern)

    def to_dense(self) -> Tensor:
        """A new tensor, with zeros where there is no block."""
        dense: Tensor = _SPREAD.call(self._values, self._pattern)
        return dense

    def to(self, device: Device | str) -> BlockSparseTensor:
        """The same blocks on a device. They are shared if they are there already."""
        return wrap(self._values.to(Device(device)), self._pattern)

    @property
    def blocks(self) -> Mapping[tuple[int, ...], Tensor]:
        """A view of each block, in the order of the coordinates. Writes reach this tensor."""
        views = {}
        for block, start in self._pattern.starts.items():
            shape = self._pattern.shape_of(block)
            views[block] = self._values[start : start + math.prod(shape)].reshape(shape)
        return MappingProxyType(views)

    @property
    def sections(self) -> tuple[tuple[int, ...], ...]:
        return self._pattern.sections

    @property
    def shape(self) -> Size:
        return Size(self._pattern.shape)

    @property
    def dtype(self) -> DType:
        return self._values.dtype

    @property
    def device(self) -> Device:
        return self._values.device

    def __repr__(self) -> str:
        count = f"{len(self._pattern.coordinates)} of {math.prod(map(len, self.sections))} blocks"
        return f"BlockSparseTensor({self.shape}, {self.dtype}, '{self.device}', {count})"


def wrap(values: Tensor, pattern: Pattern) -> BlockSparseTensor:
    tensor = object.__new__(BlockSparseTensor)
    tensor._values, tensor._pattern = values, pattern
    return tensor


def _as_ints(name: str, values: Any) -> Shape:
    try:
        return tuple(map(operator.index, values))
    except TypeError:
        raise TypeError(f"{name} must be a sequence of ints; got {values!r:.80}") from None


def _as_sections(sections: object) -> tuple[Shape, ...]:
    if not isinstance(sections, Iterable):
        raise TypeError(f"sections must hold the sizes along each axis; got {sections!r:.80}")
    cuts = tuple([_as_ints(f"sections[{axis}]", sizes) for axis, sizes in enumerate(sections)])
    for axis, sizes in enumerate(cuts):
        if min(sizes, default=0) < 1:
            raise ValueError(f"sections[{axis}] must hold positive sizes; got {sizes!r:.80}")
    return cuts


def _pattern_of(sections: tuple[Shape, ...], coordinates: Iterable[Sequence[int]]) -> Pattern:
    if not isinstance(coordinates, Iterable):
        raise TypeError(f"coordinates must hold those of each block; got {coordinates!r:.80}")
    blocks = sorted([_as_ints("a block's coordinates", block) for block in coordinates])
    counts = tuple(map(len, sections))
    for block in blocks:
        if len(block) != len(counts) or not all(map(operator.contains, map(range, counts), block)):
            raise IndexError(f"there is no block {block} among {counts} sections")
    for block, following in itertools.pairwise(blocks):
        if block == following:
            raise ValueError(f"block {block} is named twice")
    return Pattern(sections, tuple(blocks))


def _nonzero_blocks(x: Tensor, sections: tuple[Shape, ...]) -> list[list[int]]:
    refuse_capture("from_dense", "reads the values to find the blocks; pass coordinates")
    occupied = (x != 0).to("cpu").numpy()
    for axis, sizes in enumerate(sections):
        occupied = np.logical_or.reduceat(occupied, np.cumsum([0, *sizes[:-1]]), axis)
    found: list[list[int]] = np.argwhere(occupied).tolist()
    return found
