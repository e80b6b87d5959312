"""Attention to a cache that grows with each token, by plans that do not depend on its length."""

from __future__ import annotations

from typing import Any

import torch

from adapter._core.device import Device

from ..ops._plans import DESCRIBERS
from . import _fused

_Tensor = torch.Tensor
_ALIGNMENT = Device("cuda")._max_alignment
_MAX_KINDS = 256
# By all that a cache's length leaves alone, the descriptions of k, v and the mask for one key.
_forms: dict[tuple[Any, ...], tuple[Any, Any, Any]] = {}
_NUMBERS = (int,) * 6
_plans = _fused.attention_to_cache.plans


def attend_to_cache(q: Any, k: Any, v: Any, mask: Any, scale: Any) -> Any:
    """None, unless there is one query for each head and k and v are dense."""
    if not (type(q) is type(k) is type(v) is _Tensor and q.ndim == 4 and q.shape[2] == 1):
        return None
    try:
        (batch, heads, keys, k_width), v_shape = k.shape, v.shape
        v_width, mask_batch, mask_kind = v_shape[3], 0, None
        if v_shape != (batch, heads, keys, v_width) or not (
            k.is_contiguous() and v.is_contiguous()
        ):
            return None
        if not keys:
            return None
        if mask is not None:
            if type(mask) is not _Tensor or mask.shape[1:] != (1, 1, keys) or mask.stride(3) != 1:
                return None
            mask_batch, mask_kind = mask.stride(0), (mask.shape[0], _kind_of(mask))
        kind = (batch, heads, k_width, v_width, _kind_of(k), _kind_of(v), mask_kind)
        forms = _forms.get(kind) or _describe(kind, k, v, mask)
        plan = _plans[DESCRIBERS[_Tensor](q), *forms, *_NUMBERS, 1 << keys.bit_length(), scale]
    except (BufferError, IndexError, RuntimeError, TypeError, ValueError):
        return None
    k_head, v_head = keys * k_width, keys * v_width
    return plan(q, k, v, mask, keys, heads * k_head, k_head, heads * v_head, v_head, mask_batch)


def _kind_of(x: Any) -> tuple[Any, ...]:
    address = x.data_ptr()
    if not address or x.requires_grad or x.is_neg():
        raise BufferError("it holds no plain values")
    bits = address | _ALIGNMENT
    return x.dtype, x.device, bits & -bits


def _describe(kind: tuple[Any, ...], k: Any, v: Any, mask: Any) -> tuple[Any, Any, Any]:
    if len(_forms) >= _MAX_KINDS:
        _forms.clear()
    forms = _forms[kind] = (
        _one_key(k, k.shape[3]),
        _one_key(v, v.shape[3]),
        None if mask is None else _one_key(mask, 1),
    )
    return forms


def _one_key(x: Any, width: int) -> Any:
    return DESCRIBERS[_Tensor](x.as_strided((*x.shape[:2], 1, width), (0, 0, 0, 1)))
