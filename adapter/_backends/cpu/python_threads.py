"""Shares NumPy's work among Python threads, since the pool runs only native kernels."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .launch import thread_count

# Starting a thread of Python's pays only for this many times the work that the pool would share.
_THREAD_COST = 4


def sharing_rows(function: Callable[..., None], rows: int, work: int) -> Callable[..., None]:
    """`function` of arrays with that many rows, such that each thread calls it on a run of them."""
    sharing = min(thread_count(work // _THREAD_COST), rows)

    def shared(*arrays: NDArray[Any]) -> None:
        runs = [np.array_split(array, sharing) for array in arrays]
        _on_a_thread_each(function, list(zip(*runs, strict=True)))

    return function if sharing == 1 else shared


def _on_a_thread_each(function: Callable[..., None], parts: list[Any]) -> None:
    errors: list[Exception] = []

    def attempt(part: Any) -> None:
        try:
            function(*part)
        except Exception as error:
            errors.append(error)

    helpers = [threading.Thread(target=attempt, args=[part]) for part in parts[1:]]
    try:
        for helper in helpers:
            helper.start()
        function(*parts[0])
    finally:
        for helper in filter(threading.Thread.is_alive, helpers):
            helper.join()
    if errors:
        raise errors[0]
