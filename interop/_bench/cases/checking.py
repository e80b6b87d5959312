"""The float64 reference of a case, a result's distance from it, and the memory that it takes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import adapter as ad

from ..._convert import to_numpy, to_torch
from .. import machine
from ..results.model import LARGEST
from .case import Case
from .operands import stored_count

# Several times what rounding alone gives, by the coarsest precision that is involved.
_TOLERANCES = {"float64": 1e-10, "float32": 1e-4, "tf32": 4e-3, "float16": 4e-3, "bfloat16": 2e-2}
_TOLERANCES |= {"complex128": _TOLERANCES["float64"], "complex64": _TOLERANCES["float32"]}
_CPU = ad.Device("cpu")
# How many float64 arrays of the result's size, and of the largest intermediate's, exist at once.
_WIDE_RESULTS, _WIDE_SCRATCH = 4, 3


class Wrong(Exception):
    """A result is not the reference's."""

    def __init__(self, reason: str, error: float | None = None) -> None:
        super().__init__(reason)
        self.error = error


class Reference:
    """By NumPy on the host, or by PyTorch where it has a GPU to use or NumPy has no formula."""

    def __init__(self, case: Case, operands: Sequence[ad.Tensor]) -> None:
        self._case = case
        self._torch, self._place = _referee(case, operands[0].device)
        function = case.operation.torch if self._torch else case.operation.formula
        assert function
        with np.errstate(all="ignore"):
            expected = function(self._torch or np, *map(self._widened, operands))
        self._expected = [self._widened(x) for x in as_tensors(expected)]
        # Equal values may be ordered either way, so indices that come with values are not checked.
        values = [index for index, x in enumerate(case.results) if _is_real(x)]
        self._compared = values or range(len(self._expected))
        self.result_count = sum(math.prod(x.shape) for x in self._expected)

    def error_of(self, results: Sequence[ad.Tensor], reduced_precision: str) -> float:
        """Raises Wrong if it is beyond the tolerance."""
        shapes = [[list(x.shape) for x in side] for side in (results, self._expected)]
        if shapes[0] != shapes[1]:
            got, wanted = (", ".join(map(str, side)) for side in shapes)
            raise Wrong(f"the result has shape {got}, and not {wanted}")
        error = max(self._error(results[index], self._expected[index]) for index in self._compared)
        precisions = [reduced_precision, *(x.dtype.name for x in self._case.operands)]
        allowed = self._case.tolerance
        if allowed is None:
            allowed = max(_TOLERANCES.get(name, 0) for name in precisions)
        if not error <= allowed:
            reason = f"its error is {error:.1e}, where {allowed:.2g} is allowed"
            raise Wrong(reason, error if error <= LARGEST else None)
        return error

    def _error(self, result: ad.Tensor, expected: Any) -> float:
        """The larger of two relative errors: in the norm, and in the one worst element."""
        library, actual = self._torch or np, self._widened(result)
        is_finite = library.isfinite(expected)
        if not bool(is_finite.all()):
            is_alike = (actual == expected) | (library.isnan(actual) & library.isnan(expected))
            if not bool((is_finite | is_alike).all()):
                raise Wrong("it differs where the reference is infinite or NaN")
            actual, expected = actual[is_finite], expected[is_finite]
        if not bool(library.isfinite(actual).all()):
            raise Wrong("it holds an infinity or a NaN where the reference does not")
        if not math.prod(expected.shape):
            return 0.0
        gap, size = abs(actual - expected), abs(expected)
        norms = library.linalg.vector_norm(gap), library.linalg.vector_norm(size)
        return max(float(a) / (float(b) or 1.0) for a, b in (norms, (gap.max(), size.max())))

    def _widened(self, x: ad.Tensor) -> Any:
        x, name = x.to(self._place), "complex128" if x.dtype.is_complex else "float64"
        if self._torch:
            return to_torch(x).to(getattr(self._torch, name), copy=True)
        return to_numpy(x).astype(name)


def _is_real(x: ad.Tensor) -> bool:
    return x.dtype.is_floating_point or x.dtype.is_complex


def _referee(case: Case, device: ad.Device) -> tuple[Any, ad.Device]:
    """PyTorch or None, and where the reference is computed."""
    if case.operation.torch and device.type == "cuda" and (torch := machine.torch_on(device)):
        return torch, device
    if case.operation.formula:
        return None, _CPU
    if not machine.installed("torch"):
        raise ValueError(f"{case.label}: its reference needs PyTorch, which is not installed")
    return machine.installed("torch"), _CPU


def parts_of(result: object) -> Sequence[Any]:
    return result if isinstance(result, tuple | list) else [result]


def as_tensors(result: object) -> list[ad.Tensor]:
    numbers = np.generic | float | int | complex
    arrays = [np.array(x) if isinstance(x, numbers) else x for x in parts_of(result)]
    try:
        return [ad.from_dlpack(x) for x in arrays]
    except TypeError:
        raise Wrong(f"it returned {result!r:.60}, which is no tensor") from None


def require_memory(cases: Sequence[Case], device: ad.Device) -> None:
    for case in cases:
        stored = [stored_count(x.shape, x.layout) * x.dtype.itemsize for x in case.operands]
        counts = [math.prod(x.shape) for x in case.operands]
        results = sum(x.numel() for x in case.results) or max(counts)
        itemsize = max(x.dtype.itemsize for x in case.operands)
        wide = sum(counts) + _WIDE_RESULTS * results + _WIDE_SCRATCH * case.operation.scratch
        wide *= 16 if any(x.dtype.is_complex for x in case.operands) else 8
        # Operands are made on the host, one at a time.
        needs = {_CPU: max(stored), device: sum(stored) + 2 * results * itemsize}
        needs[_referee(case, device)[1]] += wide
        for place, needed in needs.items():
            if needed > (available := machine.memory_bytes(place)):
                raise ValueError(
                    f"{case.label}: with its float64 reference it needs {needed / 2**30:,.1f} GiB "
                    f"on {place}, which has {available / 2**30:,.1f} GiB; nothing was run"
                )
