"""Joins traced elementwise ops into one kernel, through the views that lie between them."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from .dtype import DType
from .layout import Layout, Shape, collapse, memory_order
from .primitives import Chain, FusedMap, Map, Stage
from .program import Program, read_number
from .recipe import Recipe
from .value import Number, Value

if TYPE_CHECKING:
    from .tracing import Node

# They bound a kernel's compile time, its registers and its arguments.
_MAX_STAGES = 48
_MAX_ARRAYS = 16
# Up to this size, repeating a broadcast operand's work costs less than a launch of its own.
_SMALL = 1 << 16
_CHEAP = frozenset(["add", "subtract", "multiply", "negate", "operand", "constant"])


class View(NamedTuple):
    """Where the elements of a group's result find theirs in some buffer, counted in elements."""

    offset: int
    strides: Shape


class _Use(NamedTuple):
    """A node, computed for one view of its result. `views` has one for each array that it reads."""

    node: Node
    view: View
    views: list[View | None]


class Group:
    """The node `root`, and the uses of other nodes that its kernel computes on the way."""

    def __init__(self, root: Node) -> None:
        self.root = root
        self.uses: list[_Use] = []
        self.arrays = 0

    def call(self) -> tuple[Recipe, Sequence[Any]]:
        """What to run. All that the group reads from memory must have been computed."""
        if len(self.uses) < 2:
            return self.root.recipe, self.root.arguments
        inputs: dict[object, tuple[Any, _Input]] = {}
        # Inputs are numbered from 0 up, and stages from -1 down until the inputs are counted.
        numbers: dict[tuple[Node, View], int] = {}
        stages = []
        for node, own_view, views in reversed(self.uses):
            work = node.recipe.lone_map
            assert work is not None
            sources = []
            for operand, view in zip(work.inputs, views, strict=True):
                if isinstance(operand, Value) and view is not None:
                    source = _source_of(node, operand, view)
                    if source in numbers:
                        sources.append(numbers[source])
                        continue
                key, argument, description = _input(node, operand, view, len(inputs))
                inputs.setdefault(key, (argument, description))
                sources.append(list(inputs).index(key))
            stages.append(Stage(work.formula, tuple(sources), work.compute, work.out.dtype))
            numbers[node, own_view] = -len(stages)
        count = len(inputs)
        chain = Chain(
            stage._replace(sources=tuple([i if i >= 0 else count - 1 - i for i in stage.sources]))
            for stage in stages
        )
        arguments, descriptions = zip(*inputs.values(), strict=True)
        name = "+".join([use.node.recipe.program.op for use in reversed(self.uses)])
        return _fused_recipe(self.root.recipe, name, chain, descriptions), arguments


def group(wanted: set[Node]) -> list[Group]:
    """All the work that the wanted nodes need, with the last to run first."""
    needed, unseen = set(wanted), list(wanted)
    while unseen:
        for producer in unseen.pop().producers():
            if producer not in needed:
                needed.add(producer)
                unseen.append(producer)
    # How each node's result is read. None stands for a reader that needs it in memory.
    demands: dict[Node, set[tuple[Group, View] | None]] = {node: {None} for node in wanted}
    groups = []
    for node in sorted(needed, key=lambda node: -node.serial):
        work = node.recipe.lone_map
        joined = work and _join(node, work, demands.pop(node))
        if joined:
            owner, uses = joined
        else:
            owner, uses = Group(node), [_own_use(node, work)] if work else []
            groups.append(owner)
        owner.uses += uses
        for producer in [] if uses else node.producers():
            demands.setdefault(producer, set()).add(None)
        for use in uses:
            _pass_on_demands(owner, use, demands)
    return groups


def _own_use(node: Node, work: Map) -> _Use:
    views = [View(0, x.strides) if isinstance(x, Value) else None for x in work.inputs]
    return _Use(node, View(0, work.out.strides), views)


def _join(
    node: Node, work: Map, demands: set[tuple[Group, View] | None]
) -> tuple[Group, list[_Use]] | None:
    """The one group that reads this node, if it can compute the node's elements itself."""
    readers = {demand and demand[0] for demand in demands}
    owner = readers.pop()
    if owner is None or readers or owner.root.recorder is not node.recorder:
        return None
    root = owner.root.recipe.lone_map
    assert root is not None
    arrays = len(demands) * (sum(isinstance(x, Value) for x in work.inputs) - 1)
    if len(owner.uses) + len(demands) > _MAX_STAGES or owner.arrays + arrays > _MAX_ARRAYS:
        return None
    if root.out.numel > max(work.out.numel, _SMALL) and not _is_cheap(work):
        return None
    uses = []
    for view in sorted(demand[1] for demand in demands if demand):
        views = _views_of_inputs(work, view, root.out.shape)
        if views is None:
            return None
        uses.append(_Use(node, view, views))
    owner.arrays += arrays
    return owner, uses


def _pass_on_demands(
    owner: Group, use: _Use, demands: dict[Node, set[tuple[Group, View] | None]]
) -> None:
    work = use.node.recipe.lone_map
    assert work is not None
    for operand, view in zip(work.inputs, use.views, strict=True):
        if isinstance(operand, Value) and view is not None:
            producer, seen = _source_of(use.node, operand, view)
            if producer is not None:
                theirs = producer.recipe.lone_map
                is_plain = theirs is not None and theirs.out.dtype is operand.dtype
                demands.setdefault(producer, set()).add((owner, seen) if is_plain else None)
    # An argument that the formula ignores must still exist when the op's own plan runs.
    for producer in use.node.producers():
        demands.setdefault(producer, {None})


def _source_of(node: Node, operand: Value, view: View) -> tuple[Any, View]:
    """The node that has yet to compute an operand, if any, and the view of that node's result."""
    position = operand.buffer.argument
    if position is None:
        return None, view
    start = (node.arguments[position]._address + operand.offset) // operand.dtype.itemsize
    return node.producer(position), View(start + view.offset, view.strides)


def _views_of_inputs(work: Map, view: View, shape: Shape) -> list[View | None] | None:
    """A view of a map's result, as views of its inputs. None if strides cannot express them."""
    if shape == work.out.shape and view == (0, work.out.strides):
        return [View(0, x.strides) if isinstance(x, Value) else None for x in work.inputs]
    order = memory_order(work.out.strides)
    arrays = [x.permute(order) for x in (work.out, *work.inputs) if isinstance(x, Value)]
    sizes, (own, *theirs) = collapse(arrays[0].shape, [x.strides for x in arrays])
    starts = [view.offset // (stride or 1) % size for size, stride in zip(sizes, own, strict=True)]
    lowest, highest = list(starts), list(starts)
    moves = []  # For each axis of the view: the axis of the result that it walks, and its step.
    for length, stride in zip(shape, view.strides, strict=True):
        axis = next((i for i, step in enumerate(own) if 0 < step <= abs(stride)), None)
        if length == 1 or axis is None:
            moves.append((0, 0))
            continue
        step, rest = divmod(stride, own[axis])
        (highest if step > 0 else lowest)[axis] += step * (length - 1)
        if rest or lowest[axis] < 0 or highest[axis] >= sizes[axis]:
            return None
        moves.append((axis, step))
    views = (
        View(
            sum(start * stride for start, stride in zip(starts, strides, strict=True)),
            tuple([step * strides[axis] for axis, step in moves]),
        )
        for strides in theirs
    )
    return [next(views) if isinstance(x, Value) else None for x in work.inputs]


def _is_cheap(work: Map) -> bool:
    return work.formula.evaluate(
        lambda _: True, lambda _: True, lambda function, *parts: function in _CHEAP and all(parts)
    )


# A number's type, or a tensor's layout with the byte offset, dtype and strides to read it by.
_Input = type | tuple[Layout, int, DType, Shape]


def _input(node: Node, operand: Any, view: View | None, count: int) -> tuple[object, Any, _Input]:
    """What makes an input of the kernel distinct, its value, and what the plan may know of it."""
    if view is None:
        number = read_number(operand, node.arguments) if isinstance(operand, Number) else operand
        return count, number, type(number)
    buffer = operand.buffer
    tensor = buffer.constant if buffer.argument is None else node.arguments[buffer.argument]
    offset = operand.offset + view.offset * operand.dtype.itemsize
    key = (tensor._storage, tensor._address + offset, operand.dtype, view.strides)
    return key, tensor, (tensor._layout, offset, operand.dtype, view.strides)


@functools.lru_cache(maxsize=1024)
def _fused_recipe(root: Recipe, name: str, chain: Chain, inputs: tuple[_Input, ...]) -> Recipe:
    work, (result,) = root.lone_map, root.results
    assert work is not None
    program = Program(name, root.program.backend)
    arguments: list[Value | Number] = []
    for position, described in enumerate(inputs):
        if isinstance(described, type):
            arguments.append(Number("number", position, described))
        else:
            layout, offset, dtype, strides = described
            buffer = program.argument("x", position, layout).buffer
            arguments.append(Value(program, buffer, offset, dtype, work.out.shape, strides))
    memory = program.empty((work.out.numel,), work.out.dtype, name="result")
    program.emit(
        FusedMap(memory.restride(work.out.shape, work.out.strides), chain, tuple(arguments))
    )
    returned = Value(
        program, memory.buffer, result.offset, result.dtype, result.shape, result.strides
    )
    return Recipe(program, arguments, returned)
