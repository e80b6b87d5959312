"""What users may ask of the choice between libraries."""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

# By the names that users give, and by those that `explain` shows.
LIBRARIES = {"cublaslt": "cuBLASLt", "cutensor": "cuTENSOR", "adapter": "adapter"}


class Preferences(NamedTuple):
    library: str | None = None
    allow_tf32: bool = False
    autotune: bool = False
    # Options that only one library's routes understand.
    vendor: Hashable = None


# What holds outside any scope.
process_wide = Preferences()
