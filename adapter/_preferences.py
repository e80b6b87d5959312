"""Steering the choice between libraries."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from types import EllipsisType

from ._core import preferences as state
from ._core.errors import named_errors
from ._core.preferences import LIBRARIES, Preferences
from ._core.scopes import changed, current_preferences
from .ops._dispatch import forget_plans
from .ops._options import as_choice


@contextlib.contextmanager
def preferences(
    *,
    library: str | EllipsisType | None = ...,
    allow_tf32: bool | None = None,
    autotune: bool | None = None,
) -> Iterator[None]:
    """A scope that changes how this thread's products and reductions run. The rest stays as it is.

    Args:
        library: `"cublaslt"`, `"cutensor"` or `"adapter"` runs all the GPU work of the kinds that
            it knows, and what it cannot run raises. None lets the runtime choose.
        allow_tf32: float32 products on a GPU may round their inputs to 10 bits of fraction.
        autotune: each new problem times its candidates, and the winner is kept on disk.

    >>> with ad.preferences(library="adapter", allow_tf32=True):
    ...     (ad.eye(2) @ ad.ones(2)).tolist()
    [1.0, 1.0]
    """
    with named_errors("preferences"):
        chosen = _updated(current_preferences(), library, allow_tf32, autotune)
    with changed(preferences=chosen):
        yield


def set_preferences(
    *,
    library: str | EllipsisType | None = ...,
    allow_tf32: bool | None = None,
    autotune: bool | None = None,
) -> None:
    """As `preferences`, but for all threads from now on, and at no cost to a call."""
    with named_errors("set_preferences"):
        state.process_wide = _updated(state.process_wide, library, allow_tf32, autotune)
    forget_plans()


def _updated(
    old: Preferences, library: object, allow_tf32: object, autotune: object
) -> Preferences:
    if library is not ...:
        old = old._replace(
            library=None if library is None else as_choice("library", library, LIBRARIES)
        )
    for name, value in (("allow_tf32", allow_tf32), ("autotune", autotune)):
        if value is not None and not isinstance(value, bool):
            raise TypeError(f"{name} must be True or False; got {value!r}")
    return old._replace(
        allow_tf32=old.allow_tf32 if allow_tf32 is None else bool(allow_tf32),
        autotune=old.autotune if autotune is None else bool(autotune),
    )
