"""One way to run a case."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple

from ..results.model import Role
from ..timing import Scope


class Unavailable(Exception):
    """A library is missing, or says that it cannot run the case."""


class Inapplicable(Exception):
    """A contender turns out to have no part in this kind of work, and so gets no row."""


class Contender(NamedTuple):
    """`prepare` and the calls that it gives both run in `scope`."""

    name: str
    library: str
    role: Role
    prepare: Callable[[], Callable[[], Any]]
    scope: Scope = contextlib.nullcontext
    # What it rounds the operands to, if that is coarser than their dtype.
    reduced_precision: str = ""
    # The errors by which its library declines a case, as opposed to failing at it.
    refusals: tuple[type[Exception], ...] = ()
