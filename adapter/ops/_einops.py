"""Lets einops work on Tensors, whichever of the two is imported first, without importing it."""

from __future__ import annotations

import importlib
import sys

from .._core.errors import named_errors
from .._core.tensor import Tensor, TensorLike
from ._exchange import as_tensor
from ._options import as_int, as_option


class _Watcher:
    """A finder that finds nothing. It only notices when einops loads its later modules."""

    def find_spec(self, name: str, *_: object, **__: object) -> None:
        if name.startswith("einops."):
            _introduce_tensors()


def watch_for_einops() -> None:
    if not _introduce_tensors():
        sys.meta_path.insert(0, _Watcher())


def _introduce_tensors() -> bool:
    """einops looks through the subclasses of this class, so defining one is enough."""
    is_ready = hasattr(sys.modules.get("einops._backends"), "AbstractBackend")
    if is_ready:
        importlib.import_module("._einops_backend", __package__)
    return is_ready


def rearrange(x: TensorLike, formula: str, **sizes: int) -> Tensor:
    """einops' `rearrange`. It is a view unless merging axes takes a copy.

    >>> ad.ones(2, 6).rearrange("b (h d) -> h b d", h=3).shape
    (3, 2, 2)
    """
    import einops

    with named_errors("rearrange"):
        if not isinstance(formula, str):
            raise TypeError(f"formula must be a string; got {formula!r:.80}")
        if formula.count("->") != 1:
            raise ValueError(f"formula must have one '->'; got {formula!r:.80}")
        lengths = {name: as_int(name, as_option(name, n, True)) for name, n in sizes.items()}
        _introduce_tensors()
        try:
            return einops.rearrange(as_tensor(x, "x"), formula, **lengths)
        except ZeroDivisionError:
            raise ValueError(f"sizes {lengths} leave another axis's length open") from None
        except einops.EinopsError as error:
            raise ValueError(str(error).strip()) from None
