"""The angles of a rotary embedding, under each way of extending the context."""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._core import formula
from .._core.device import CPU, Device
from .._core.dtype import MODEL_FLOATS, float32, float64
from .._core.primitives import Position
from .._core.tensor import Tensor
from .._core.value import Value
from ._checks import check_dtype
from ._exchange import as_tensor
from ._indexing import embedding
from ._options import as_choice, as_positive
from ._reduction import argmax
from ._transfer import transfer

# The options that each scaling reads. Any other one would be ignored, so it is refused.
_OPTIONS_OF = {
    "none": (),
    "linear": ("scale",),
    "dynamic": ("scale", "original_max_pos"),
    "llama3": ("scale", "original_max_pos", "low_freq_factor", "high_freq_factor"),
    "yarn": ("scale", "original_max_pos", "beta_fast", "beta_slow"),
    "longrope": ("scale", "original_max_pos"),
}
_DEFAULTS = {
    "theta": 10000.0,
    "scale": 1.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "beta_fast": 32.0,
    "beta_slow": 1.0,
}


class Frequencies(NamedTuple):
    """The frequency options as the caller gave them."""

    theta: float | None
    scaling: str | None
    scale: float | None
    low_freq_factor: float | None
    high_freq_factor: float | None
    original_max_pos: int | None
    beta_fast: float | None
    beta_slow: float | None

    def checked_scaling(self) -> str:
        scaling = as_choice(
            "scaling", "none" if self.scaling is None else self.scaling, _OPTIONS_OF
        )
        for name, value in self._asdict().items():
            if value is not None and name != "scaling":
                as_positive(name, value)
            harmless = value in (None, _DEFAULTS.get(name)) or name == "original_max_pos"
            if not harmless and name not in ("theta", "scaling", *_OPTIONS_OF[scaling]):
                raise ValueError(f"{name}={value!r} has no meaning with scaling={scaling!r}")
        return scaling

    def read(self, name: str) -> float:
        value = getattr(self, name)
        if value is None and name not in _DEFAULTS:
            raise ValueError(f"scaling={self.scaling!r} needs {name}")
        return _DEFAULTS[name] if value is None else as_positive(name, value)


def cos_and_sin(
    x: Value, position_ids: Value | None, pairs: int, options: Frequencies, factors: Value | None
) -> tuple[Value, Value]:
    """Float32 `[S, pairs]` or `[B, S, pairs]`, computed once for all heads."""
    program = x.program
    scaling = options.checked_scaling()
    if factors is not None:
        check_dtype(factors, (*MODEL_FLOATS, float64))
        if factors.shape != (pairs,):
            raise ValueError(f"freq_factors must have shape {(pairs,)}; got {factors.shape}")
    elif scaling == "longrope":
        raise ValueError("scaling='longrope' needs freq_factors")
    device = CPU if program.backend.is_fake else program.backend.device
    frequencies = program.constant(_frequency_table(pairs, options, device))
    if position_ids is None:
        position_ids = program.empty(x.shape[-2:-1], float64)
        program.map(position_ids, formula.IDENTITY, Position(), compute=float64)
    if scaling == "dynamic" and position_ids.numel:
        frequencies = _stretch_for_length(frequencies, position_ids, options)

    position, frequency, factor, magnitude = formula.operands(4)
    angle = position * frequency / factor
    inputs = (position_ids.unsqueeze(-1), frequencies, factors or 1.0, _magnitude(options))
    cos, sin = (program.empty((*position_ids.shape, pairs), float32) for _ in range(2))
    program.map(cos, magnitude * formula.cos(angle), *inputs, compute=float64)
    program.map(sin, magnitude * formula.sin(angle), *inputs, compute=float64)
    return cos, sin


@functools.lru_cache(maxsize=64)
def _frequency_table(pairs: int, options: Frequencies, device: Device) -> Tensor:
    table = as_tensor(_scaled_frequencies(pairs, options), "frequencies")
    return table if table.device is device else transfer(table, device, "rotary_embedding")


def _scaled_frequencies(pairs: int, options: Frequencies) -> NDArray[np.float64]:
    theta, scale = options.read("theta"), options.read("scale")
    pair = np.arange(pairs, dtype=np.float64)
    plain: NDArray[np.float64] = theta ** (-pair / max(pairs, 1))
    if options.scaling == "linear":
        return plain / scale
    if options.scaling == "llama3":
        low, high = options.read("low_freq_factor"), options.read("high_freq_factor")
        if high <= low:
            raise ValueError(f"high_freq_factor {high} must exceed low_freq_factor {low}")
        turns = options.read("original_max_pos") * plain / math.tau
        kept = np.clip((turns - low) / (high - low), 0, 1)
    elif options.scaling == "yarn":
        if theta == 1:
            raise ValueError("scaling='yarn' needs a theta other than 1")

        def pair_that_turns(beta: str) -> float:
            period = options.read("original_max_pos") / (math.tau * options.read(beta))
            return pairs * math.log(period) / math.log(theta)

        low = max(math.floor(pair_that_turns("beta_fast")), 0)
        high = min(math.ceil(pair_that_turns("beta_slow")), 2 * pairs - 1)
        kept = 1 - np.clip((pair - low) / ((high - low) or 0.001), 0, 1)
    else:
        return plain
    blended: NDArray[np.float64] = plain * (kept + (1 - kept) / scale)
    return blended


def _magnitude(options: Frequencies) -> float:
    growth = math.log(max(options.read("scale"), 1))
    if options.scaling == "yarn":
        return 1 + 0.1 * growth
    if options.scaling == "longrope" and growth:
        length = options.read("original_max_pos")
        if length <= 1:
            raise ValueError(f"original_max_pos must exceed 1; got {options.original_max_pos}")
        return math.sqrt(1 + growth / math.log(length))
    return 1.0


def _stretch_for_length(frequencies: Value, position_ids: Value, options: Frequencies) -> Value:
    """Dynamic scaling: theta grows with the largest position, which stays on the device."""
    program, (pairs,) = frequencies.program, frequencies.shape
    column = position_ids.reshape((position_ids.numel, 1))
    largest = embedding(argmax(column), column)
    frequency, pair, last, scale, length, exponent = formula.operands(6)
    growth = scale * formula.at_least(last + 1, length) / length - scale + 1
    stretched = program.empty((pairs,), float64)
    program.map(
        stretched,
        frequency * formula.exp(pair * exponent * formula.log(growth)),
        frequencies,
        Position(),
        largest,
        options.read("scale"),
        options.read("original_max_pos"),
        -1 / max(pairs - 1, 1),
        compute=float64,
    )
    return stretched
