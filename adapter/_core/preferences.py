"""What users may ask of the choice between libraries."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

# By the names that users give, and by those that `explain` shows.
LIBRARIES = {"cublaslt": "cuBLASLt", "cutensor": "cuTENSOR", "adapter": "adapter"}


class Preferences(NamedTuple):
    library: str | None = None
    allow_tf32: bool = False
    autotune: bool = False
    # Options that only one library's routes understand.
    vendor: Hashable = None
    # For benchmarks: from the routes of a primitive, it gives those to try, in order.
    steer: Callable[[list[Any]], list[Any]] | None = None


# What holds outside any scope.
process_wide = Preferences()
