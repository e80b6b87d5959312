"""What a gradient rule works with. A rule takes a `Call`, and then the op's arguments by name."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import TypeVar

from ..._core.dtype import DType, compute_type
from ..._core.formula import Formula, as_formula, operands
from ..._core.layout import Shape, dense_strides
from ..._core.reducing import Combine
from ..._core.value import Value
from .._reduced_axes import Reduction, parts_of

Rule = Callable[..., None]
Work = TypeVar("Work")


class Call:
    """The gradients of one call's results, and those of its operands as a rule supplies them."""

    def __init__(self, incoming: Sequence[Value], wanted: Collection[Value]) -> None:
        self.incoming, self.program = incoming, incoming[0].program
        self._wanted = wanted
        self.gradients: dict[Value, Value] = {}

    def wants(self, *candidates: Value | None) -> bool:
        return any(operand in self._wanted for operand in candidates)

    def memory(self, operand: Value | None) -> Value | None:
        """Where the rule must write the operand's gradient, or None if that is not wanted."""
        if operand is None or not self.wants(operand):
            return None
        self.gradients[operand] = self.program.empty(operand.shape, operand.dtype, name="result")
        return self.gradients[operand]

    def give(self, operand: Value | None, gradient: Value) -> None:
        """`gradient` fills a buffer, and has the shape to which the op broadcast the operand."""
        if operand is None or not self.wants(operand):
            return
        buffer = gradient.buffer
        is_taken = any(buffer is other.buffer for other in self.gradients.values())
        is_alike = (gradient.dtype, gradient.shape) == (operand.dtype, operand.shape)
        if is_alike and gradient.is_dense and buffer.argument is None and not is_taken:
            self.gradients[operand] = gradient.restride(operand.shape, dense_strides(operand.shape))
        elif out := self.memory(operand):
            if gradient.dtype.is_complex and not out.dtype.is_complex:
                gradient = gradient.parts()[0]
            _copy_or_sum(out, gradient)

    def take_back(self, kind: type[Work]) -> Work:
        """The primitive that a forward declaration has just emitted. It will not run."""
        work, _ = self.program.primitives.pop()
        assert isinstance(work, kind)
        return work


class Inputs:
    """Collects the inputs of one kernel, while its formula is being written."""

    def __init__(self, shape: Shape, compute: DType) -> None:
        self._shape, self._compute = shape, compute
        self._read: list[Value | float] = []

    def __call__(self, value: Value | float) -> Formula:
        if value not in self._read:
            self._read.append(value)
        return operands(len(self._read))[self._read.index(value)]

    def map(self, out: Value, formula: Formula) -> None:
        (formula,), inputs = self._used([formula])
        out.program.map(out, formula, *inputs, compute=self._compute)

    def sum(self, *sums: tuple[Value | None, Formula]) -> None:
        """One formula or two, each summed over the axes along which its output broadcasts.

        The outputs that are not None have one shape.
        """
        outs = [out for out, _ in sums if out]
        if not outs:
            return
        terms, used = self._used([term for out, term in sums if out])
        inputs = [x for x in used if isinstance(x, Value)]
        assert len(inputs) == len(used)
        padded = (1,) * (len(self._shape) - outs[0].ndim) + outs[0].shape
        axes = tuple([axis for axis, size in enumerate(self._shape) if size != padded[axis]])
        if not axes:
            for out, term in zip(outs, terms, strict=True):
                out.program.map(out.reshape(padded), term, *inputs, compute=self._compute)
            return
        reductions = [Reduction(x.broadcast(self._shape), axes) for x in inputs]
        reduction, inputs = reductions[0], [each.x for each in reductions]
        outs = [out.reshape(reduction.shape) for out in outs]
        if len(outs) == 1:
            reduction.reduce(outs[0], Combine.SUM, terms[0], inputs, self._compute)
        else:
            reduction.sum_both(outs, (terms[0], terms[1]), inputs, self._compute)

    def _used(self, formulas: Sequence[Formula]) -> tuple[list[Formula], list[Value | float]]:
        """The formulas over only the inputs that they read, and those inputs."""
        used = Inputs(self._shape, self._compute)
        return [
            formula.evaluate(lambda index: used(self._read[index]), as_formula, Formula)
            for formula in formulas
        ], used._read


def _copy_or_sum(out: Value, x: Value) -> None:
    if out.shape == x.shape:
        out.program.copy(out, x)
        return
    for target, source in zip(parts_of(out), parts_of(x), strict=True):
        read = Inputs(source.shape, compute_type(source.dtype))
        read.sum((target, read(source)))
