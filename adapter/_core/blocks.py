"""Where the blocks of a block-sparse tensor lie, and the contraction of two such tensors."""

from __future__ import annotations

import collections
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from .dtype import float32
from .formula import IDENTITY, Formula, operands
from .layout import Shape, dense_strides
from .primitives import Contract
from .terms import Term, precision_of, scaled_sum
from .value import Number, Value

_SUM = Formula("add", *operands(2))


class Pattern:
    """The sizes of each axis's sections, and the sorted coordinates of the blocks that are kept.

    The blocks lie one after another in one vector, each of them row-major.
    """

    def __init__(self, sections: tuple[Shape, ...], coordinates: tuple[Shape, ...]) -> None:
        self.sections, self.coordinates = sections, coordinates
        self.shape = tuple(map(sum, sections))
        counts = [math.prod(self.shape_of(block)) for block in coordinates]
        *starts, self.numel = itertools.accumulate(counts, initial=0)
        self.starts = dict(zip(coordinates, starts, strict=True))
        self._edges = [list(itertools.accumulate(sizes, initial=0)) for sizes in sections]
        self._hash = hash((sections, coordinates))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Pattern):
            return False
        return (self.sections, self.coordinates) == (other.sections, other.coordinates)

    def __repr__(self) -> str:
        return f"Pattern({self.sections}, {self.coordinates})"

    def shape_of(self, block: Shape) -> Shape:
        return tuple([sizes[index] for sizes, index in zip(self.sections, block, strict=True)])

    def stored(self, values: Value, block: Shape) -> Value:
        """A block, as a view of the vector."""
        shape = self.shape_of(block)
        return values.restride(shape, dense_strides(shape), self.starts[block])

    def placed(self, dense: Value, block: Shape) -> Value:
        """A block, as a view of the whole tensor."""
        corner = [edges[index] for edges, index in zip(self._edges, block, strict=True)]
        skip = sum(map(math.prod, zip(corner, dense.strides, strict=True)))
        return dense.restride(self.shape_of(block), dense.strides, skip)


class Blocks(NamedTuple):
    """A block-sparse operand, with a distinct label for each axis."""

    pattern: Pattern
    labels: str


def products(a: Blocks, b: Blocks, labels: str) -> Iterator[tuple[Shape, Shape, Shape]]:
    """Each pair of blocks that meet, after the block of the result that they add to."""
    shared = [label for label in a.labels if label in b.labels]
    partners = collections.defaultdict(list)
    for right in b.pattern.coordinates:
        partners[tuple([right[b.labels.index(label)] for label in shared])].append(right)
    for left in a.pattern.coordinates:
        for right in partners[tuple([left[a.labels.index(label)] for label in shared])]:
            index = dict(zip(a.labels + b.labels, left + right, strict=True))
            yield tuple([index[label] for label in labels]), left, right


class BlockContract(NamedTuple):
    """out = alpha * (a contracted with b) + addend, in the blocks that `out` has.

    All are dense vectors of one dtype. The addend has the result's pattern, and may be `out`.
    """

    out: Value
    a: Value
    b: Value
    blocks: tuple[Blocks, Blocks, Blocks]
    alpha: Number
    addend: Term | None

    def lower_generically(self) -> None:
        out, (a, b, result), program = self.out, self.blocks, self.out.program
        dtype = float32 if out.dtype.itemsize == 2 else out.dtype
        total = program.empty(out.shape, dtype)
        by_block = collections.defaultdict(list)
        for block, left, right in products(a, b, result.labels):
            if block in result.pattern.starts:
                by_block[block].append((left, right))
        if len(by_block) < len(result.pattern.starts):
            fill_with_zeros(total)
        largest = max([math.prod(result.pattern.shape_of(x)) for x in by_block], default=0)
        scratch = program.empty((largest,), dtype)
        order = "".join(dict.fromkeys(result.labels + a.labels + b.labels))
        for block, pairs in by_block.items():
            target = result.pattern.stored(total, block)
            for number, (left, right) in enumerate(pairs):
                factors = a.pattern.stored(self.a, left), b.pattern.stored(self.b, right)
                product = scratch.restride(target.shape, target.strides) if number else target
                program.emit(Contract(product, *_aligned(factors, (a.labels, b.labels), order)))
                if number:
                    sums = _as_reals(target)
                    program.map(sums, _SUM, sums, _as_reals(product), compute=precision_of(out))
        scaled_sum(out, Term(total, self.alpha), self.addend).lower_generically()


def fill_with_zeros(x: Value) -> None:
    for part in x.parts() if x.dtype.is_complex else [x]:
        x.program.map(part, IDENTITY, 0.0, compute=precision_of(x))


def _as_reals(dense: Value) -> Value:
    if dense.dtype.is_complex:
        return dense.parts()[0].restride((2 * dense.numel,), (1,))
    return dense.restride((dense.numel,), (1,))


def _aligned(factors: Sequence[Value], labels: Sequence[str], order: str) -> tuple[Value, Value]:
    """Both in one index space. A last axis of length 1 makes even an outer product a sum."""
    sizes = dict(zip("".join(labels), factors[0].shape + factors[1].shape, strict=True))
    shape = (*[sizes[label] for label in order], 1)
    strides = [
        dict(zip(own, x.strides, strict=True)) for x, own in zip(factors, labels, strict=True)
    ]
    a, b = (
        x.restride(shape, (*[own.get(label, 0) for label in order], 0))
        for x, own in zip(factors, strides, strict=True)
    )
    return a, b
