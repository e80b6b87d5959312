"""Runs a transformers model on the adapter, with one line. See docs/drop-in/transformers.md."""

from __future__ import annotations

from typing import Any

import torch

from ._quantized import misfit
from ._report import Report
from ._survey import Survey
from ._swapping import Setting, unpatched

__all__ = ["Report", "patch", "unpatch"]


def patch(model: Any, *, quantize: str | None = None) -> Report:
    """Move the model's norms, rotary, MLPs, linear layers, attention and experts onto the adapter.

    The model changes in place, and keeps its parameters, hooks and config. A module stays as it is
    unless its code provably computes what the adapter does. Patching again replaces the earlier
    patch, and a failure leaves the model as it was.

    Args:
        quantize: a scheme of `quantize_to_scheme`, such as `"int8"`. Linear layers and experts then
            run on quantized copies of their weights, whenever no gradient is needed.
    """
    _check_model("patch", model)
    if quantize is not None:
        if not isinstance(quantize, str):
            raise TypeError(f"patch: quantize must be a scheme's name or None; got {quantize!r}")
        if reason := misfit(quantize, 0):
            raise ValueError(f"patch: quantize={quantize!r}: {reason}")
    verdicts = list(Survey(model, quantize).verdicts())
    _apply([(module, verdict.setting) for _, module, verdict in verdicts])
    return Report(
        {name: verdict.replaced for name, _, verdict in verdicts if verdict.replaced},
        {name: verdict.left for name, _, verdict in verdicts if verdict.left},
    )


def unpatch(model: Any) -> None:
    """Undo `patch`, and free any quantized copies. A model that is not patched stays as it is."""
    _check_model("unpatch", model)
    _apply([(module, unpatched(module)) for module in model.modules()])


def _check_model(caller: str, model: Any) -> None:
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"{caller}: model must be a torch.nn.Module; got {type(model).__name__}")


def _apply(settings: list[tuple[Any, Setting]]) -> None:
    changes = [(module, Setting.of(module), new) for module, new in settings]
    changes = [change for change in changes if change[1] != change[2]]
    try:
        for module, _, new in changes:
            new.apply(module)
    except BaseException:
        for module, old, _ in changes:
            if Setting.of(module) != old:
                old.apply(module)
        raise
