"""Multiplies out tensors with labelled axes, a pair at a time, in the order of opt_einsum."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from .._core import dtype as dtypes
from .._core.dtype import DType
from .._core.formula import IDENTITY, operands
from .._core.layout import dense_strides
from .._core.primitives import Contract, ContractPair, Scaling
from .._core.reducing import Combine, Reduce
from .._core.value import Buffer, Value
from ._complex_parts import map_parts
from ._equation import Label, Labels

A, B = operands(2)
# The numbers of two terms, and the number that their product gets.
_Step = tuple[int, int, int]


class Term(NamedTuple):
    """Memory, and the stride of each label. Labels of size 1 are left out."""

    base: Value
    strides: dict[Label, int]

    @staticmethod
    def of(x: Value, labels: Labels) -> Term:
        """A label that comes twice stands for a diagonal."""
        strides: dict[Label, int] = {}
        for label, size, stride in zip(labels, x.shape, x.strides, strict=True):
            if size != 1:
                strides[label] = strides.get(label, 0) + stride
        return Term(x, strides)

    def view(self, labels: Iterable[Label], sizes: Mapping[Label, int]) -> Value:
        """Its values along these axes, repeated along those that it lacks."""
        axes = [(sizes[label], self.strides.get(label, 0)) for label in labels]
        return self.base.restride(tuple([n for n, _ in axes]), tuple([step for _, step in axes]))

    def in_memory_order(self) -> list[Label]:
        return sorted(self.strides, key=lambda label: -abs(self.strides[label]))


def multiply_out(
    out: Term,
    terms: Sequence[Term],
    sizes: Mapping[Label, int],
    scaling: Scaling | None = None,
    dtype: DType | None = None,
) -> None:
    """out = the product of the terms, summed over the labels that it lacks.

    The terms are converted to out's dtype, or to a 16-bit `dtype` beside a float32 out. A scaling's
    addend has the axes of `out.strides`.
    """
    if 0 in out.base.shape:
        return
    network = _Network(out, sizes, scaling, dtype or out.base.dtype)
    if any(sizes[label] == 0 for term in terms for label in term.strides):
        # A sum of nothing is zero, whatever the other operands hold.
        terms = [network.constant(0)]
    network.run([network.converted(term) for term in terms])


class _Network:
    def __init__(
        self, out: Term, sizes: Mapping[Label, int], scaling: Scaling | None, dtype: DType
    ) -> None:
        self._out, self._sizes, self._scaling = out, sizes, scaling
        self._program, self._dtype = out.base.program, dtype
        # The latest contraction is held back, in case the next one reads its result.
        self._held: Contract | None = None
        self._own: set[Buffer] = set()
        self._spare: list[Buffer] = []
        self._nbytes = 0

    def constant(self, number: int) -> Term:
        term = self._new([])
        self._program.map(self._real(term.base), IDENTITY, number, compute=dtypes.int64)
        if self._dtype.is_complex:
            self._program.map(term.base.parts()[1], IDENTITY, 0, compute=dtypes.int64)
        return term

    def converted(self, term: Term) -> Term:
        if term.base.dtype is self._dtype:
            return term
        labels = term.in_memory_order()
        copy = self._new(labels)
        self._program.copy(copy.base, term.view(labels, self._sizes))
        return copy

    def run(self, terms: list[Term]) -> None:
        if len(terms) == 1 and self._scaling is None:
            self._sum(self._out, terms[0])
            return
        if len(terms) == 1:
            terms.append(self.constant(1))
        uses = Counter(label for term in (self._out, *terms) for label in term.strides)
        live = dict(enumerate([self._without_lone_labels(term, uses) for term in terms]))
        for first, second, product in _path([*live.values()], self._out, self._sizes):
            b, a = live.pop(first), live.pop(second)
            uses.subtract([*a.strides, *b.strides])
            target = self._new(_order(b, a, +uses)) if live else self._out
            self._multiply(target, b, a, None if live else self._scaling)
            uses.update(target.strides.keys())
            live[product] = target
        self._flush()

    def _without_lone_labels(self, term: Term, uses: Mapping[Label, int]) -> Term:
        kept = [label for label in term.in_memory_order() if uses[label] > 1]
        if len(kept) == len(term.strides):
            return term
        total = self._new(kept)
        self._sum(total, term)
        self._release(term.base)
        return total

    def _sum(self, target: Term, term: Term) -> None:
        kept = list(target.strides)
        summed = [label for label in term.in_memory_order() if label not in target.strides]
        out, x = target.view(kept, self._sizes), term.view(kept + summed, self._sizes)
        if not summed:
            self._program.copy(out, x)
            return
        if out.dtype.is_complex:  # The two parts are one more kept axis.
            out, x = (_with_parts(each, len(kept)) for each in (out, x))
        combine = Combine.MAX if out.dtype is dtypes.bool_ else Combine.SUM
        self._program.emit(Reduce(out, combine, IDENTITY, (x,), dtypes.compute_type(out.dtype)))

    def _multiply(self, target: Term, a: Term, b: Term, scaling: Scaling | None) -> None:
        held = self._held
        if held is not None and b.base.buffer is held.out.buffer:
            a, b = b, a
        kept = list(target.strides)
        summed = [label for label in a.in_memory_order() if label not in target.strides]
        out = target.view(kept, self._sizes)
        left, right = (term.view(kept + summed, self._sizes) for term in (a, b))
        if not summed and scaling is None:
            self._flush()
            self._product(out, left, right)
            self._release(left, right)
            return
        if not summed:
            left, right = left.unsqueeze(-1), right.unsqueeze(-1)
        work = Contract(out, left, right, scaling)
        if held is not None and left.buffer is held.out.buffer and out.dtype is left.dtype:
            self._held = None
            self._program.emit(ContractPair(out, held, work))
            self._release(held.a, held.b, left, right)
        else:
            self._flush()
            self._held = work

    def _product(self, out: Value, a: Value, b: Value) -> None:
        compute = dtypes.compute_type(self._real(out).dtype)
        if out.dtype.is_complex:
            map_parts(out, A * B, [a, b], compute)
        else:
            self._program.map(out, A * B, a, b, compute=compute)

    def _flush(self) -> None:
        if self._held is not None:
            self._program.emit(self._held)
            self._release(self._held.a, self._held.b)
            self._held = None

    def _release(self, *read: Value) -> None:
        """Each intermediate is read once, so after that its memory can serve a later one."""
        self._spare += [x.buffer for x in read if x.buffer in self._own]

    def _new(self, labels: Sequence[Label]) -> Term:
        shape = tuple([self._sizes[label] for label in labels])
        nbytes = math.prod(shape) * self._dtype.itemsize
        fitting = [buffer for buffer in self._spare if buffer.nbytes >= nbytes]
        if fitting:
            buffer = min(fitting, key=lambda buffer: buffer.nbytes)
            self._spare.remove(buffer)
        else:
            self._nbytes += nbytes
            self._check_room(labels, nbytes)
            buffer = self._program.empty((math.prod(shape),), self._dtype).buffer
            self._own.add(buffer)
        strides = dense_strides(shape)
        base = Value(self._program, buffer, 0, self._dtype, shape, strides)
        return Term(base, dict(zip(labels, strides, strict=True)))

    def _check_room(self, labels: Sequence[Label], nbytes: int) -> None:
        target = self._program.backend
        if self._nbytes > target.memory_bytes:
            sizes = ", ".join(f"{label}={self._sizes[label]}" for label in labels)
            raise MemoryError(
                f"{self._program.op}: an intermediate result with {sizes:.200} takes {nbytes:,} "
                f"bytes, and all of them {self._nbytes:,} or more, but {target.device} has "
                f"{target.memory_bytes:,}"
            )

    @staticmethod
    def _real(x: Value) -> Value:
        return x.parts()[0] if x.dtype.is_complex else x


def _with_parts(x: Value, axis: int) -> Value:
    real, _ = x.parts()
    shape, strides = real.shape, real.strides
    return real.restride((*shape[:axis], 2, *shape[axis:]), (*strides[:axis], 1, *strides[axis:]))


def _order(a: Term, b: Term, needed: Collection[Label]) -> list[Label]:
    """The layout in which a batched matrix product would write a's and b's product."""
    left = [label for label in a.in_memory_order() if label in needed]
    right = [label for label in b.in_memory_order() if label in needed and label not in left]
    return sorted(left, key=lambda label: label not in b.strides) + right


def _path(terms: Sequence[Term], out: Term, sizes: Mapping[Label, int]) -> list[_Step]:
    """One branch is finished before the next begins, so few intermediates are alive at once."""
    if len(terms) == 2:
        return [(0, 1, 2)]
    from opt_einsum import paths

    inputs = [frozenset(map(str, term.strides)) for term in terms]
    named = {str(label): size for label, size in sizes.items()}
    # Each remaining term's number, and the steps that make it.
    branches: list[tuple[int, list[_Step]]] = [(number, []) for number in range(len(terms))]
    numbers = itertools.count(len(terms))
    for positions in paths.auto(inputs, frozenset(map(str, out.strides)), named):
        (second, steps), *others = [branches.pop(i) for i in sorted(positions, reverse=True)]
        for first, more in others:
            longer, shorter = sorted([more, steps], key=len, reverse=True)
            product = next(numbers)
            second, steps = product, [*longer, *shorter, (first, second, product)]
        branches.append((second, steps))
    return branches[0][1]


def promoted(tensors: Iterable[Value]) -> DType:
    dtype, *others = [x.dtype for x in tensors]
    for other in others:
        dtype = dtypes.promote(dtype, other)
    if dtype not in dtypes.ARITHMETIC and not dtype.is_complex:
        raise TypeError(f"the operands are {dtype}, which is only for storage; cast them first")
    return dtype
