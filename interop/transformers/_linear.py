"""Linear layers."""

from __future__ import annotations

from typing import Any

import torch
from transformers.pytorch_utils import Conv1D

from .. import ops
from . import _fused
from ._calls import is_eager, is_like, is_plain, needs_gradient, of_one_tensor
from ._quantized import forget_if_training, quantized
from ._swapping import State, original_class

# Their own code, and whether it takes the weight as `[in, out]`.
IS_TRANSPOSED = {torch.nn.Linear.forward: False, Conv1D.forward: True}


def operands_of(layer: Any, state: State, x: Any) -> tuple[Any, Any, Any] | None:
    """The weight as `[out, in]`, or else its quantized copy, and the bias."""
    parameters, is_transposed = layer._parameters, IS_TRANSPOSED.get(original_class(layer).forward)
    weight = parameters.get("weight")
    if is_transposed is None or weight is None or "bias" not in parameters:
        return None
    bias = parameters["bias"]
    if state.scheme and is_plain(weight):
        if not needs_gradient(x, weight, bias):
            return None, quantized(state, "weight", weight, is_transposed), bias
        forget_if_training(state, weight)
    return weight.mT if is_transposed else weight, None, bias


def _project(layer: Any, state: State, x: Any) -> Any:
    operands = operands_of(layer, state, x)
    if operands is None:
        return None
    if (result := _fused.linear(x, *operands, None)) is not None:
        return result
    weight, codes, bias = operands
    if not (
        is_eager() and is_plain(x) and all(is_like(x, p) for p in (weight, bias) if p is not None)
    ):
        return None
    return ops.linear(x, weight, bias) if codes is None else ops.qlinear_woq(x, codes, bias)


linear_forward = of_one_tensor(_project)
