"""Calls that PyTorch must see: it is compiling, tracing, casting, or needs a gradient."""

from __future__ import annotations

from typing import Any

import torch

from ._signatures import leaves


def intercept(name: str, arguments: dict[str, Any]) -> Any:
    if torch.is_grad_enabled() and any(
        getattr(x, "requires_grad", False) for x in leaves(arguments)
    ):
        raise RuntimeError(f"{name}: an argument requires a gradient, but the op has no backward")
    return None


def call_compiled(name: str, arguments: dict[str, Any]) -> Any:
    raise NotImplementedError
