"""Attention, through a layer's own `AttentionInterface`, and the rotary functions that it calls.

The implementation keeps its name, "sdpa". So the config, the masks and each branch that a model
takes on that name stay as they are, and any call can still go to transformers' function.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from transformers import AttentionInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward

from . import _fused
from ._decoding import attend_to_cache
from ._rebinding import Swaps, named_by, with_swaps
from ._rotary import RotaryFunction, takes_tables


def _attend(
    module: Any,
    query: Any,
    key: Any,
    value: Any,
    attention_mask: Any,
    dropout: float = 0.0,
    scaling: float | None = None,
    is_causal: bool | None = None,
    **options: Any,
) -> tuple[Any, None]:
    if not (dropout or _asks_for_more(options)):
        mixed = attend_to_cache(query, key, value, attention_mask, scaling)
        if mixed is None:
            causal = bool(getattr(module, "is_causal", True) if is_causal is None else is_causal)
            mixed = _fused.attention(query, key, value, attention_mask, causal, scaling)
        if mixed is not None:
            return mixed, None
    result: tuple[Any, None] = sdpa_attention_forward(
        module, query, key, value, attention_mask, dropout, scaling, is_causal, **options
    )
    return result


# The rest of what transformers' function reads. It ignores `sliding_window`, which is in the mask.
_OTHER_OPTIONS = {
    "softcap",
    "output_attentions",
    *inspect.signature(sdpa_attention_forward).parameters,
}


def _asks_for_more(options: dict[str, Any]) -> bool:
    return not _OTHER_OPTIONS.isdisjoint(options) and any(
        options.get(name) is not None and options[name] is not False for name in _OTHER_OPTIONS
    )


class _Interface(AttentionInterface):  # type: ignore[misc]
    def __init__(self, shared: Any) -> None:
        super().__init__()
        self._shared = shared

    def __getitem__(self, name: str) -> Callable[..., Any]:
        function: Callable[..., Any] = self._shared[name]
        return _attend if function is sdpa_attention_forward else function


def interfaces_in(forward: Any) -> list[Any]:
    return [value for value in named_by(forward) if type(value) is AttentionInterface]


def rotaries_in(forward: Any) -> list[RotaryFunction]:
    return [RotaryFunction(value) for value in named_by(forward) if takes_tables(value)]


def attention_obstacle(module: Any, interface: Any) -> str | None:
    name = getattr(getattr(module, "config", None), "_attn_implementation", "sdpa")
    if name in ("eager", None):
        return "it is the eager implementation, which returns weights that the adapter never forms"
    if interface.get(name) is not sdpa_attention_forward:
        return f"its implementation, {name!r}, is not transformers' sdpa"
    return None


def _swaps_for(forward: Any) -> Swaps:
    swaps: Swaps = {id(shared): _Interface(shared) for shared in interfaces_in(forward)}
    return swaps | {id(rotary.original): rotary for rotary in rotaries_in(forward)}


attention_forward = with_swaps(_swaps_for)
