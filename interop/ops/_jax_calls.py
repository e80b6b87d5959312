"""Ops on arrays that JAX is tracing. XLA calls us back with its own buffers and stream."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.experimental.buffer_callback import buffer_callback

from adapter import QTensor, Tensor
from adapter._backends import backend_for
from adapter._core.backend import GpuBackend
from adapter._core.device import CPU
from adapter._core.dlpack.consumer import consume
from adapter._core.dtype import as_dtype
from adapter._core.fake import make_fake
from adapter._core.scopes import changed, suspended
from adapter.ops._sources.adoption import wrap

from .._convert import numpy_dtype
from .._gradients import BACKWARDS
from ._signatures import apply, leaves, mapped, tensors_by_name, written_by


class _Operand:
    """Stands in a call's arguments for one of the arrays that XLA passes."""

    def __init__(self, position: int) -> None:
        self.position = position


def call_traced(name: str, arguments: dict[str, Any]) -> Any:
    for written in written_by(name):
        if arguments[written] is not None:
            raise ValueError(f"{name}: {written} is read-only, as all is that JAX traces")
    operands: list[Any] = []

    def set_aside(value: Any) -> Any:
        if not isinstance(value, jax.Array | np.ndarray):
            return value
        operands.append(jax.numpy.asarray(value))
        return _Operand(len(operands) - 1)

    template = mapped(set_aside, arguments)

    def compute(*arrays: Any) -> Any:
        return _call_back(lambda given: apply(name, **_filled(template, given)), template, arrays)

    def keep(*primals: Any) -> tuple[Any, Any]:
        arrays = [primal.value for primal in primals]
        # The keys of a dict stay as they are, where other values would be traced.
        return forward(*arrays), (arrays, {i: None for i, x in enumerate(primals) if x.perturbed})

    forward = jax.custom_vjp(compute)
    forward.defvjp(keep, functools.partial(_backward, name, template), symbolic_zeros=True)
    return forward(*operands)


def _filled(template: dict[str, Any], operands: Sequence[Any]) -> dict[str, Any]:
    filled: dict[str, Any] = mapped(
        lambda x: operands[x.position] if isinstance(x, _Operand) else x, template
    )
    return filled


def _backward(name: str, template: dict[str, Any], kept: Any, incoming: Any) -> tuple[Any, ...]:
    if name not in BACKWARDS:
        raise RuntimeError(f"{name}: a gradient is needed, but it has no backward")
    arrays, perturbed = kept
    operands = tensors_by_name(template, _Operand).items()
    needed = {x.position: each for each, x in operands if x.position in perturbed}
    gradients = [
        jax.numpy.zeros(x.shape, x.dtype)
        if isinstance(x, jax.custom_derivatives.SymbolicZero)
        else x
        for x in leaves(incoming)
    ]

    def differentiate(given: Sequence[Tensor]) -> dict[int, Tensor]:
        arguments = _filled(template, given)
        options = {each: _hashable(x) for each, x in arguments.items() if each != "out"}
        found = BACKWARDS[name](tuple(given[len(arrays) :]), frozenset(needed.values()), **options)
        return {position: found[each] for position, each in needed.items()}

    found = _call_back(differentiate, template, [*arrays, *gradients])
    return tuple([found.get(position) for position in range(len(arrays))])


def _hashable(option: Any) -> Any:
    return tuple(option) if isinstance(option, list) else option


def _call_back(
    function: Callable[[Sequence[Tensor]], Any], template: dict[str, Any], arrays: Sequence[Any]
) -> Any:
    """The function runs now on fake tensors, which checks it, and later on XLA's buffers."""
    ours = [x.device for x in leaves(template) if isinstance(x, Tensor | QTensor)]
    with suspended():
        planned = function([make_fake(x.shape, as_dtype(x.dtype), [*ours, CPU][0]) for x in arrays])

    def spec(result: Tensor) -> Any:
        dtype = jax.dtypes.canonicalize_dtype(numpy_dtype(result.dtype, "interop.ops"))
        return jax.ShapeDtypeStruct(tuple(result.shape), dtype)

    run = functools.partial(_run, function)
    return buffer_callback(run, mapped(spec, planned), vmap_method="sequential")(*arrays)


def _run(function: Callable[[Sequence[Tensor]], Any], context: Any, out: Any, *given: Any) -> None:
    targets = [consume(buffer.__dlpack__()) for buffer in jax.tree.leaves(out)]
    backend = backend_for(targets[0].device)
    queue = backend.default_queue
    if isinstance(backend, GpuBackend):  # XLA keeps its stream for as long as the process lives.
        queue = backend.wrap_stream(context.stream, jax)
    with suspended(), changed(queues={backend.device: queue}):
        results = function([wrap(consume(buffer.__dlpack__()), False) for buffer in given])
        for target, result in zip(targets, jax.tree.leaves(results), strict=True):
            wrap(target, False).copy_(result)
    if queue.suspects():
        queue.synchronize()  # JAX would never ask whether an index was bad.
