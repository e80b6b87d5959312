"""RMS norms and layer norms."""

from __future__ import annotations

from typing import Any

import torch

from .. import ops
from . import _fused
from ._calls import FLOATS, is_autocast, is_eager, is_plain, of_one_tensor, proof_for
from ._formulas import NO_MATCH, Norm, input_of, norm_of
from ._swapping import State
from ._terms import Symbol, Unproven, term_of


def derive_norm(module: Any, dtype: Any) -> Norm:
    result = module(input_of(dtype))
    norm = norm_of(term_of(result)) if isinstance(result, Symbol) else None
    if norm is None:
        raise Unproven(NO_MATCH)
    if result.precision is not dtype:
        raise Unproven(f"it turns {dtype} into {result.precision}")
    dtypes = {getattr(module, name).dtype for name in (norm.weight, norm.bias) if name}
    if len(dtypes) > 1 or not dtypes <= (
        FLOATS if dtype is torch.float32 else {dtype, torch.float32}
    ):
        raise Unproven(f"its parameters' dtypes do not go with {dtype}")
    return norm


def _normalize(module: Any, state: State, x: Any) -> Any:
    dtype, parameters = x.dtype, module._parameters
    norm = proof_for(module, state, derive_norm, dtype).formula if dtype in FLOATS else None
    if norm is None or (dtype is not torch.float32 and is_autocast(x)):
        return None
    is_centered, eps, shape, weight, bias, offset = norm
    weight, bias = parameters.get(weight), parameters.get(bias)
    if (result := _fused.norm(x, weight, bias, norm)) is not None:
        return result
    if not (is_eager() and is_plain(x) and x.ndim) or (shape and x.shape[-len(shape) :] != shape):
        return None
    if offset:
        weight = weight.float() + offset
    return (ops.layer_norm if is_centered else ops.rms_norm)(x, shape or (), weight, bias, eps)


norm_forward = of_one_tensor(_normalize)
