"""Ops whose declarations are in this package, and whose planning a Plan can take over."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

from ..ops._declare import Declaration
from ..ops._dispatch import Op

Key = tuple[Any, ...]


class _Takeover(threading.local):
    """If set, it supplies the plan of this thread's next call, and of no later one."""

    planner: Callable[[Op, Key], Callable[..., Any]] | None = None


takeover = _Takeover()


class LocalOp(Op):
    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        super().__init__(name, "")
        self.declaration = Declaration(function)

    def _plan_for(self, key: Key) -> Callable[..., Any]:
        planner = takeover.planner
        if planner is None:
            return super()._plan_for(key)
        takeover.planner = None
        return planner(self, key)
