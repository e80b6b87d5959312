"""An operation that is planned ahead, for one layout of its tensors."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

from .._core.blocks import BlockContract, products
from .._core.layout import Layout
from .._core.primitives import Contract, ContractPair, Primitive
from .._core.recipe import Recipe
from .._core.scopes import changed, current_preferences
from .._core.terms import ConjugatedContract
from .._core.value import Value
from ..ops._dispatch import Op, Role
from ..ops._planning import make_recipe, scoped_plan_of
from ._dispatch import Key, takeover
from ._operations import contract, elementwise, permute, reduce

_TENSOR_ROLES = (Role.TENSOR, Role.OPTIONAL_TENSOR)


class _Planned(Exception):
    """Ends the call from which a plan is made, before it launches anything."""


class Plan:
    """`function(equation, *operands, **options)`, planned now and run by each call of the plan.

    `function` is `contract`, `reduce`, `permute` or `elementwise`. The plan keeps the options and
    the preferences that hold now, but none of the tensors. A call passes the operands again, and
    `addend` and `out` if the plan had them, all in the same layouts. It may change the scales.

    Attributes:
        library: `"cuTENSOR"`, `"cuBLASLt"` or `"adapter"`, as `explain` names them.
        workspace_bytes: the memory that a call takes beside its result.
        flops: the real multiplications and additions of a contraction, and otherwise None.

    >>> x = ad.ones(4, 4)
    >>> plan = ad.cutensor.Plan(ad.cutensor.contract, "ik,kj->ij", x, x)
    >>> plan.flops, plan(x, x, alpha=2)[0].tolist()
    (128, [8.0, 8.0, 8.0, 8.0])
    """

    __module__ = "adapter.cutensor"
    library: str
    workspace_bytes: int
    flops: int | None

    def __init__(
        self, function: Callable[..., Any], equation: str, *operands: Any, **options: Any
    ) -> None:
        if function not in (contract, reduce, permute, elementwise):
            raise TypeError(
                "Plan: function must be contract, reduce, permute or elementwise of "
                f"adapter.cutensor; got {function!r:.80}"
            )
        self._function, self._equation = function, equation
        self._preferences = current_preferences()
        self._options = {
            name: tuple(value) if isinstance(value, list) else value
            for name, value in options.items()
            if name not in ("addend", "out")
        }
        # One for each alignment of the tensors and each type of the scales that calls have had.
        self._variants: dict[Key, Callable[..., Any]] = {}
        try:
            self._call(self._plan_first, operands, options)
        except _Planned:
            return

    def __call__(self, *operands: Any, **changes: Any) -> Any:
        return self._call(self._checked_variant, operands, self._options | changes)

    def __repr__(self) -> str:
        work = f"{self._function.__name__} {self._equation!r} by {self.library}"
        return f"Plan({work}, workspace of {self.workspace_bytes:,} bytes)"

    def _call(
        self,
        planner: Callable[[Op, Key], Callable[..., Any]],
        operands: tuple[Any, ...],
        options: dict[str, Any],
    ) -> Any:
        takeover.planner = planner
        try:
            with changed(preferences=self._preferences):
                return self._function(self._equation, *operands, **options)
        finally:
            takeover.planner = None

    def _plan_first(self, op: Op, key: Key) -> Callable[..., Any]:
        recipe = make_recipe(op, key)
        program = recipe.program
        if program.backend.is_fake:
            raise ValueError("a Plan needs real tensors, and these are fake")
        program.lower()
        libraries = {launch.library for launch in program.launches}
        self.library = next((x for x in ("cuTENSOR", "cuBLASLt") if x in libraries), "adapter")
        self.workspace_bytes = _temporary_bytes(recipe)
        counts = [_flops(primitive) for primitive, _ in program.primitives]
        self.flops = sum(counts) or None
        self._op, self._facts = op, dict(_facts(op, key))
        self._variants[key] = scoped_plan_of(recipe)
        raise _Planned

    def _checked_variant(self, op: Op, key: Key) -> Callable[..., Any]:
        if key not in self._variants:
            if op is not self._op:
                raise TypeError("a plan takes block-sparse operands only if it was made with them")
            facts = dict(_facts(op, key))
            for name in {**self._facts, **facts}:
                planned, found = self._facts.get(name), facts.get(name)
                if planned != found:
                    raise ValueError(
                        f"the plan was made for {name} as {planned!s:.200}; got {found!s:.200}"
                    )
            self._variants[key] = scoped_plan_of(make_recipe(op, key))
        return self._variants[key]


def _facts(op: Op, key: Key) -> Iterator[tuple[str, object]]:
    """All that a call must have in common with the one that was planned. Options come first."""
    entries = sorted(
        zip(op.parameters, key, strict=True), key=lambda x: x[0].role is not Role.OPTION
    )
    for (name, role, _), entry in entries:
        if role is Role.TENSORS:
            yield from ((f"{name}[{index}]", _describe(x)) for index, x in enumerate(entry))
        elif role in _TENSOR_ROLES:
            yield name, entry and _describe(entry)
        elif role is Role.OPTION:
            yield name, entry


def _describe(x: Layout) -> str:
    # The stride of an axis of length 1 means nothing.
    strides = tuple([step * (size > 1) for size, step in zip(x.shape, x.strides, strict=True)])
    return f"{x.dtype}{list(x.shape)} with strides {strides} on {x.device}"


def _temporary_bytes(recipe: Recipe) -> int:
    passed = [x for launch in recipe.program.launches for x in launch.operands]
    buffers = {x.buffer for x in passed if isinstance(x, Value)}
    return sum(buffer.nbytes for buffer in buffers - {x.buffer for x in recipe.results})


def _flops(work: Primitive) -> int:
    each = 8 if work.out.dtype.is_complex else 2
    if isinstance(work, Contract):
        return each * work.a.numel
    if isinstance(work, ContractPair):
        return _flops(work.first) + _flops(work.second)
    if isinstance(work, ConjugatedContract):
        return _flops(work.work)
    if not isinstance(work, BlockContract):
        return 0
    a, b, result = work.blocks
    total = 0
    for block, left, right in products(a, b, result.labels):
        if block in result.pattern.starts:
            shapes = a.pattern.shape_of(left) + b.pattern.shape_of(right)
            total += each * math.prod(dict(zip(a.labels + b.labels, shapes, strict=True)).values())
    return total
