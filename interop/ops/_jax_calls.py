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
from adapter._core.errors import named_errors
from adapter._core.fake import make_fake
from adapter._core.scopes import changed, suspended
from adapter.ops._contracting import equation_and_operands
from adapter.ops._sources.adoption import wrap

from .._convert import numpy_dtype
from .._frameworks.jax_arrays import narrowed
from .._gradients import BACKWARDS
from ._signatures import apply, declared_op, leaves, mapped, tensors_by_name, written_by

_Function = Callable[[Sequence[Tensor]], Any]


class _Operand:
    """Stands in a call's arguments for one of the arrays that XLA passes."""

    def __init__(self, position: int) -> None:
        self.position = position


def call_traced(name: str, arguments: dict[str, Any]) -> Any:
    if name == "einsum":
        equation, given = equation_and_operands(arguments["equation"], arguments["operands"])
        arguments = {**arguments, "equation": equation, "operands": _with_no_numbers(given)}
    with named_errors(name):
        _check(name, arguments)
    operands: list[Any] = []

    def set_aside(value: Any) -> Any:
        if not isinstance(value, jax.Array | np.ndarray):
            return value
        operands.append(jax.numpy.asarray(value))
        return _Operand(len(operands) - 1)

    template = mapped(set_aside, arguments)

    def compute(*arrays: Any) -> Any:
        return _call_back(name, lambda xs: apply(name, **_filled(template, xs)), template, arrays)

    def keep(*primals: Any) -> tuple[Any, Any]:
        arrays = [primal.value for primal in primals]
        # The keys of a dict stay as they are, where other values would be traced.
        return forward(*arrays), (arrays, {i: None for i, x in enumerate(primals) if x.perturbed})

    forward = jax.custom_vjp(compute)
    forward.defvjp(keep, functools.partial(_backward, name, template), symbolic_zeros=True)
    return forward(*operands)


def _check(name: str, arguments: dict[str, Any]) -> None:
    for written in written_by(name):
        if arguments[written] is not None:
            raise ValueError(f"{written} is read-only, as all is that JAX traces")
    op = declared_op(name)
    for each, role, _ in op.parameters if op else ():
        is_traced = any(isinstance(x, jax.core.Tracer) for x in leaves(arguments.get(each)))
        if is_traced and "Value" not in role.value:
            raise TypeError(f"{each} must be static, but JAX is tracing it")


def _with_no_numbers(operands: Sequence[Any]) -> list[Any]:
    like = next(x for x in operands if isinstance(x, jax.Array))
    return [
        jax.numpy.asarray(x, jax.numpy.result_type(like, x)) if np.isscalar(x) else x
        for x in operands
    ]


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
    # JAX's complex gradients are the conjugates of ours, which are PyTorch's.
    gradients = [
        jax.numpy.zeros(x.shape, x.dtype)
        if isinstance(x, jax.custom_derivatives.SymbolicZero)
        else x.conj()
        for x in leaves(incoming)
    ]

    def differentiate(given: Sequence[Tensor]) -> dict[int, Tensor]:
        arguments = _filled(template, given)
        options = {each: _hashable(x) for each, x in arguments.items() if each != "out"}
        found = BACKWARDS[name](tuple(given[len(arrays) :]), frozenset(needed.values()), **options)
        return {position: found[each] for position, each in needed.items()}

    found = _call_back(name, differentiate, template, [*arrays, *gradients])
    return tuple([found[i].conj() if i in found else None for i in range(len(arrays))])


def _hashable(option: Any) -> Any:
    return tuple(option) if isinstance(option, list) else option


def _call_back(
    name: str, function: _Function, template: dict[str, Any], arrays: Sequence[Any]
) -> Any:
    """The function runs now on fake tensors, which checks it, and later on XLA's buffers."""
    ours = [x.device for x in leaves(template) if isinstance(x, Tensor | QTensor)]
    with suspended():
        planned = function([make_fake(x.shape, as_dtype(x.dtype), [*ours, CPU][0]) for x in arrays])

    with named_errors(name):
        specs = mapped(_spec_of, planned)
    run = functools.partial(_run, function)
    return buffer_callback(run, specs, vmap_method="sequential")(*arrays)


def _spec_of(result: object) -> Any:
    if not isinstance(result, Tensor) or result.is_quantized:
        raise TypeError(f"JAX cannot trace a result that is a {type(result).__name__}")
    ours = numpy_dtype(result.dtype, "interop.ops")
    dtype = jax.dtypes.canonicalize_dtype(ours)
    if dtype != ours and ours != np.int64:
        raise BufferError(f"JAX would narrow {ours} to {dtype}; set jax_enable_x64")
    return jax.ShapeDtypeStruct(tuple(result.shape), dtype)


def _run(function: _Function, context: Any, out: Any, *given: Any) -> None:
    targets = [consume(buffer.__dlpack__()) for buffer in jax.tree.leaves(out)]
    backend = backend_for(targets[0].device)
    queue = backend.default_queue
    if isinstance(backend, GpuBackend):  # XLA keeps its stream for as long as the process lives.
        queue = backend.wrap_stream(context.stream, jax)
    with suspended(), changed(queues={backend.device: queue}):
        results = function([wrap(consume(buffer.__dlpack__()), False) for buffer in given])
        for target, result in zip(targets, jax.tree.leaves(results), strict=True):
            tensor = wrap(target, False)
            tensor.copy_(result if result.dtype is tensor.dtype else narrowed(result))
    if queue.suspects():
        queue.synchronize()  # JAX would never ask whether an index was bad.
