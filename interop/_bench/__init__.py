"""`adapter bench`. A suite is a module with `run(options)`; add its name to SUITES."""

from __future__ import annotations

import importlib
from collections.abc import Sequence

import adapter as ad

from .._info import describe
from .harness import BenchError, Options

__all__ = ["DEFAULT_MODEL", "SUITES", "BenchError", "Options", "run"]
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


def run(suites: Sequence[str], options: Options) -> None:
    for name in suites:
        if name not in SUITES:
            raise BenchError(f"there is no suite {name!r}; the suites are {', '.join(SUITES)}")
    try:
        torch = importlib.import_module("torch")
        modules = [importlib.import_module(f".{name}", __name__) for name in suites or SUITES]
    except ModuleNotFoundError as error:
        raise BenchError(
            f"the benchmarks need {error.name}; from the project's folder: pip install '.[demo]'"
        ) from error
    torch.set_num_threads(ad.get_num_threads())
    print(f"{options.device}: {describe(options.device)}; PyTorch {torch.__version__}")
    if options.quick:
        print("--quick: these sizes show that the suites run, and nothing about speed")
    for module in modules:
        module.run(options)
