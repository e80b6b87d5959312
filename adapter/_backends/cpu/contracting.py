"""Chooses how a contraction runs."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..._core.primitives import Contract
from ..contractions import lower_as_reduction

LOWERINGS: dict[type, Callable[[Any], None]] = {Contract: lower_as_reduction}
