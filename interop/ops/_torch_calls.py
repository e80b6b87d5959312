"""Eager calls that PyTorch must see: it needs a gradient, or is tracing or casting."""

from __future__ import annotations

from typing import Any

import torch
from torch.autograd import forward_ad

import interop.ops
from adapter._core.errors import named_errors
from adapter.ops._sources import is_array

from .._convert import to_torch
from ._signatures import AUTOCAST, apply_to, leaves, mapped

_CASTABLE = (torch.float32, torch.float16, torch.bfloat16)
_KEYS = torch._C._TorchDispatchModeKey
_TRACING_MODES = (_KEYS.PROXY, _KEYS.FAKE, _KEYS.FUNCTIONAL)


def intercept(name: str, arguments: dict[str, Any]) -> Any:
    tensors = [x for x in leaves(arguments) if isinstance(x, torch.Tensor)]
    if forward_ad._current_level >= 0 and any(map(_has_tangent, tensors)):
        raise RuntimeError(f"{name}: an argument has a tangent, but there is no forward mode")
    if needs_gradient(tensors) or _is_traced(tensors):
        from ._torch_library import call_registered

        if not _leads(arguments):
            raise RuntimeError(
                f"{name}: PyTorch is tracing an argument or needs its gradient, so the first "
                "array must be a torch.Tensor"
            )
        with named_errors(name):
            return call_registered(name, mapped(_as_torch, arguments))
    if name in AUTOCAST and torch._C._is_any_autocast_enabled() and _leads(arguments):
        lowered = {each: arguments[each] for each in AUTOCAST[name] if each in arguments}
        arguments = autocast(name, arguments | mapped(_as_torch, lowered))
        with torch._C._DisableAutocast():
            return apply_to(getattr(interop.ops, name), name, arguments)
    return None


def needs_gradient(tensors: list[Any]) -> bool:
    return torch.is_grad_enabled() and any([x.requires_grad for x in tensors])  # noqa: C419


def autocast(name: str, arguments: dict[str, Any]) -> dict[str, Any]:
    """As in PyTorch, it spares float64 and calls with `out=`."""
    lowered = AUTOCAST.get(name, ()) if arguments.get("out") is None else ()
    return {each: mapped(_lower, x) if each in lowered else x for each, x in arguments.items()}


def _lower(x: Any) -> Any:
    if not isinstance(x, torch.Tensor) or x.dtype not in _CASTABLE:
        return x
    kind = x.device.type
    is_enabled = kind in ("cpu", "cuda") and torch.is_autocast_enabled(kind)
    return x.to(torch.get_autocast_dtype(kind)) if is_enabled else x


def _leads(arguments: dict[str, Any]) -> bool:
    return isinstance(next(filter(is_array, leaves(arguments))), torch.Tensor)


def _has_tangent(tensor: Any) -> bool:
    # Below autograd, as in a registered op's body, PyTorch may fail if it is asked.
    if torch._C._dispatch_tls_is_dispatch_key_excluded(torch._C.DispatchKey.AutogradFunctionality):
        return False
    return forward_ad.unpack_dual(tensor).tangent is not None


def _is_traced(tensors: list[Any]) -> bool:
    """Whether a call that went past the dispatcher would be missed, or find no memory."""
    plain = torch.Tensor.__torch_dispatch__
    return (
        any(x.is_meta or type(x).__torch_dispatch__ is not plain for x in tensors)
        or any(map(torch._C._functorch.is_functorch_wrapped_tensor, tensors))
        or torch._C._is_tracing()
        or any(torch._C._get_dispatch_mode(key) is not None for key in _TRACING_MODES)
    )


def _as_torch(value: Any) -> Any:
    return to_torch(value) if is_array(value) else value
