"""Which calls the adapter may take. Every other one goes to the module's original code."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch.autograd import forward_ad

from ._proofs import Proof
from ._swapping import STATE, MakeForward, State

FLOATS = frozenset([torch.float32, torch.float16, torch.bfloat16])
TENSORS = frozenset([torch.Tensor, torch.nn.Parameter])
# From a stand-in for a module, and its input's dtype, to a formula.
Derive = Callable[[Any, Any], Any]

_is_compiling = torch.compiler.is_compiling
_jit_state = torch._C._get_tracing_state
_dispatch_modes = torch._C._len_torch_dispatch_stack
_is_transforming = torch._C._are_functorch_transforms_active
_is_autocasting = torch._C._is_any_autocast_enabled
_is_grad_enabled = torch.is_grad_enabled


def is_eager() -> bool:
    """Whether PyTorch just runs ops. Whatever records or transforms them must see the original."""
    return not (
        _is_compiling()
        or _jit_state()
        or _dispatch_modes()
        or _is_transforming()
        or forward_ad._current_level >= 0
    )


def is_plain(x: Any) -> bool:
    return (
        type(x) in TENSORS
        and x.dtype in FLOATS
        and (x.is_cuda or x.is_cpu)
        and x.layout is torch.strided
        and not x.is_nested
    )


def is_like(x: Any, other: Any) -> bool:
    return type(other) in TENSORS and other.dtype is x.dtype and other.layout is torch.strided


def is_autocast_to_another(x: Any) -> bool:
    """Whether autocast would change x's dtype for a product."""
    return is_autocast(x) and torch.get_autocast_dtype(x.device.type) is not x.dtype


def is_autocast(x: Any) -> bool:
    return bool(_is_autocasting() and torch.is_autocast_enabled(x.device.type))


def needs_gradient(*tensors: Any) -> bool:
    return _is_grad_enabled() and any(x is not None and x.requires_grad for x in tensors)


def proof_for(module: Any, state: State, derive: Derive, dtype: Any) -> Proof:
    proof: Proof | None = state.proofs.get(dtype)
    if proof is None or not proof.holds_for(module):
        proof = state.proofs[dtype] = Proof(module, lambda stand_in: derive(stand_in, dtype))
    return proof


def of_one_tensor(run: Callable[[Any, State, Any], Any]) -> MakeForward:
    """For a layer with one input. `run(module, state, x)` gives None to decline."""

    def make_forward(original: Any) -> Callable[..., Any]:
        def forward(self: Any, /, *arguments: Any, **options: Any) -> Any:
            if not _is_compiling() and len(arguments) == 1 and not options:
                state, x = self.__dict__.get(STATE), arguments[0]
                if state and type(x) in TENSORS and (result := run(self, state, x)) is not None:
                    return result
            return original.forward(self, *arguments, **options)

        return forward

    return make_forward
