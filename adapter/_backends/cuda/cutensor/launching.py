"""Plans an operation, and adds its launch to a program."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from ...._core.cutensor_options import CutensorOptions, options_in, require_plannable
from ...._core.dtype import DType, complex128, float64, uint8
from ...._core.errors import Refused, VendorError
from ...._core.value import Number, Value
from ..queue import CudaQueue
from ..runtime import runtime_of
from . import library
from .modes import as_operands, axes_of, blank_like, copied, copy_into, is_addressable, lie_alike
from .plans import DATA_TYPES, Kind, Operation, Plan

# Failures of the machine, which another route would only hide: ALLOC_FAILED and CUDA_ERROR.
_NOT_REFUSALS = (3, 18)
# A run-time number, or a constant.
Scalar = Number | float


def require_library(*arrays: Value) -> None:
    for x in arrays:
        if x.dtype not in DATA_TYPES:
            raise Refused(f"it takes no {x.dtype}")
    gpu = runtime_of(arrays[0]).gpu
    if not library.is_available(gpu):
        raise Refused(library.why_unavailable(gpu))


def exact_compute(*dtypes: DType) -> str:
    return "64F" if {float64, complex128} & {*dtypes} else "32F"


def general_options(out: Value) -> CutensorOptions:
    """The preferences that apply to more than contractions of two operands."""
    options = options_in(out.program.preferences.vendor)
    algorithm = "patient" if options.algorithm == "patient" else "default"
    return options._replace(algorithm=algorithm, kernel_rank=0)


def plan_for(
    out: Value, operation: Operation, options: CutensorOptions, scalars: Sequence[Scalar]
) -> Plan:
    require_plannable(out.program.op, options)
    try:
        plan = Plan(out.program.op, runtime_of(out).memory, operation, options)
    except VendorError as error:
        if error.library != library.NAME or error.status in _NOT_REFUSALS:
            raise
        raise Refused(str(error)) from error
    if numbers := [x for x in scalars if isinstance(x, Number)]:
        loses_part = any(x.type is complex for x in numbers) and not plan.scalar_type.is_complex
        loses_bits = (exact_compute(out.dtype), exact_compute(plan.scalar_type)) == ("64F", "32F")
        if loses_part or loses_bits:
            raise Refused(f"it would take the scales as {plan.scalar_type}")
    return plan


def kernel_name(operation: Operation, options: CutensorOptions) -> str:
    details = [
        operation.kind.name,
        f"compute {operation.compute}",
        options.algorithm != "default" and f"algorithm {options.algorithm}",
        options.kernel_rank and f"kernel rank {options.kernel_rank}",
        options.jit and "JIT",
    ]
    return ", ".join([detail for detail in details if isinstance(detail, str)])


def readable(x: Value, peers: Sequence[Value]) -> Value:
    return x if is_addressable(x) else copied(x, x.dtype, axes_of(x), peers)


class Destination:
    """The library's last two operands: the result, and an addend that has to lie just like it."""

    def __init__(self, out: Value, addend: Value | None) -> None:
        self._out = out
        self.result = out if is_addressable(out) else blank_like(out, out.dtype, axes_of(out))
        self.addend = self.result
        if addend and lie_alike(addend, self.result) and is_addressable(addend):
            self.addend = addend
        elif addend:
            copy_into(self.result, addend)

    def finish(self) -> None:
        if self.result is not self._out:
            copy_into(self._out, self.result)


def launch_dense(
    kind: Kind,
    views: Sequence[Value],
    scalars: Sequence[Scalar],
    compute: str,
    options: CutensorOptions,
    unary: Sequence[str] = (),
    binary: Sequence[str] = (),
) -> None:
    """`views` are the kind's tensors, all addressable. `unary` are the first ones' operators."""
    out = views[-1]
    operands = as_operands(views, [*unary, *["IDENTITY"] * (len(views) - len(unary))])
    if len(views) > 2:
        alignment = min(views[-2].alignment, out.alignment)
        shared = operands[-1].descriptor._replace(alignment=alignment)  # type: ignore[call-arg]
        operands[-2:] = [x._replace(descriptor=shared) for x in operands[-2:]]
    operation = Operation(kind, operands, binary, compute)
    plan = plan_for(out, operation, options, scalars)
    numbers = [x for x in scalars if isinstance(x, Number)]
    constants = [None if isinstance(x, Number) else x for x in scalars]
    run = functools.partial(_run, plan, constants, len(numbers))
    passed: list[Value | Number] = [*numbers, *views, *workspace_of(plan, out)]
    out.program.launch(run, passed, library.NAME, kernel_name(operation, options))


def workspace_of(plan: Plan, out: Value) -> list[Value]:
    size = plan.workspace_bytes
    return [out.program.empty((size,), uint8, name="workspace")] if size else []


def _run(
    plan: Plan, constants: Sequence[float | None], count: int, queue: CudaQueue, *passed: Any
) -> None:
    numbers = iter(passed)
    plan.run(queue, [next(numbers) if x is None else x for x in constants], passed[count:])
