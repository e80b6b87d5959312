"""`adapter bench`. A suite is a module with `run(options)`; add its name to SUITES."""

from __future__ import annotations

import importlib
from collections.abc import Sequence
from types import ModuleType

from .harness import BenchError, Options

__all__ = ["DEFAULT_MODEL", "SUITES", "BenchError", "Options", "load_suites"]
SUITES = (
    *("fused", "decode", "exchange", "trace", "contract", "reduce", "checkpoint", "bandwidth"),
    "attention",
    "moe",
    "patch",
    "quantized",
    "rotary",
    "state_space",
    "ops",
    "dropin",
)
DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def load_suites(names: Sequence[str]) -> dict[str, ModuleType]:
    for name in names:
        if name not in (*SUITES, "all"):
            raise BenchError(f"there is no suite {name!r}; the suites are {', '.join(SUITES)}")
    try:
        if names:
            importlib.import_module("torch")
        wanted = SUITES if "all" in names else names
        return {name: importlib.import_module(f".{name}", __name__) for name in wanted}
    except ModuleNotFoundError as error:
        raise BenchError(
            f"the suites need {error.name}; from the project's folder: pip install '.[demo]'"
        ) from error
