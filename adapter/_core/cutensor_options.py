"""What a caller may ask of cuTENSOR's planner. It travels as `preferences.vendor`."""

from __future__ import annotations

from typing import NamedTuple

from .dtype import DType, complex64, complex128, float32, float64
from .scopes import scopes

# Our names, and those in the bindings.
ALGORITHMS = {
    "default": "DEFAULT",
    "patient": "DEFAULT_PATIENT",
    "gett": "GETT",
    "tgett": "TGETT",
    "ttgt": "TTGT",
}
WORKSPACES = {"min": "WORKSPACE_MIN", "default": "WORKSPACE_DEFAULT", "max": "WORKSPACE_MAX"}
# Each with the dtypes whose contractions may use it.
COMPUTE_TYPES: dict[str, tuple[str, tuple[DType, ...]]] = {
    "float16": ("16F", (float32,)),
    "bfloat16": ("16BF", (float32,)),
    "tf32": ("TF32", (float32, complex64)),
    "3xtf32": ("3XTF32", (float32, complex64)),
    "4xfloat16": ("4X16F", (float32, complex64)),
    "9xbfloat16": ("9X16BF", (float32, complex64)),
    "float32": ("32F", (float32, complex64, float64, complex128)),
    "8xint8": ("8XINT8", (float64, complex128)),
}


class CutensorOptions(NamedTuple):
    algorithm: str = "default"
    kernel_rank: int = 0
    compute: str = "default"
    jit: bool = False
    workspace: str | int = "default"
    reproducible: bool = False


def options_in(vendor: object) -> CutensorOptions:
    return vendor if isinstance(vendor, CutensorOptions) else CutensorOptions()


def require_plannable(op: str, options: CutensorOptions) -> None:
    """The library forbids compiling during a stream capture. Ours begin after all planning."""
    if options.jit and scopes.caller_captures:
        raise RuntimeError(
            f"{op}: cannot be captured yet, since cuTENSOR has to compile for it under jit=True; "
            "make the same call once before the capture"
        )
