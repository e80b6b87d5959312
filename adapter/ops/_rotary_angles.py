"""The angles of a rotary embedding, under each way of extending the context."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._core import formula
from .._core.dtype import MODEL_FLOATS, float64, int64
from .._core.layout import Shape
from .._core.program import Program
from .._core.rotary import LargestPositions, Sequences
from .._core.value import Value
from ._checks import check_dtype
from ._extremes import amax
from ._options import as_choice, as_positive
from ._tables import table_of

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
    low_freq_factor: float | None = None
    high_freq_factor: float | None = None
    original_max_pos: int | None = None
    beta_fast: float | None = None
    beta_slow: float | None = None

    def check(self) -> None:
        scaling = as_choice(
            "scaling", "none" if self.scaling is None else self.scaling, _OPTIONS_OF
        )
        for name, value in self._asdict().items():
            if value is not None and name != "scaling":
                as_positive(name, value)
            harmless = value in (None, _DEFAULTS.get(name)) or name == "original_max_pos"
            if not harmless and name not in ("theta", "scaling", *_OPTIONS_OF[scaling]):
                raise ValueError(f"{name}={value!r} has no meaning with scaling={scaling!r}")

    def read(self, name: str) -> float:
        value = getattr(self, name)
        if value is None and name not in _DEFAULTS:
            raise ValueError(f"scaling={self.scaling!r} needs {name}")
        return _DEFAULTS[name] if value is None else as_positive(name, value)


def frequencies_of(program: Program, pairs: int, options: Frequencies) -> Value:
    """Float64 `[1, pairs]`: the turns that each pair makes from one position to the next."""
    options.check()
    return table_of(program, _turns, pairs, options, entries=pairs)


def adjusted(
    frequencies: Value,
    options: Frequencies,
    factors: Value | None,
    positions: Value | int,
    sequences: Sequences | None,
) -> Value:
    """A row for each sequence, after what depends on tensors. `positions` may be a token count."""
    program, pairs = frequencies.program, frequencies.shape[1]
    if factors:
        check_dtype(factors, (*MODEL_FLOATS, float64))
        if factors.shape != (pairs,):
            raise ValueError(f"freq_factors must have shape {(pairs,)}; got {factors.shape}")
        plain, frequencies = frequencies, program.empty((1, pairs), float64)
        frequency, factor = formula.operands(2)
        program.map(frequencies, frequency / factor, plain, factors, compute=float64)
    elif options.scaling == "longrope":
        raise ValueError("scaling='longrope' needs freq_factors")
    shape = (sequences.number if sequences else 1, pairs)
    if options.scaling != "dynamic":
        return frequencies.broadcast(shape)

    frequency, power, end, start, scale, length = formula.operands(6)
    growth = scale * formula.at_least(end - start, length) / length - scale + 1
    stretched = program.empty(shape, float64)
    program.map(
        stretched,
        frequency * formula.exp(power * formula.log(growth)),
        *(frequencies, table_of(program, _powers_of_growth, pairs, entries=pairs)),
        *_extent(positions, sequences),
        *(options.read("scale"), options.read("original_max_pos")),
        compute=float64,
    )
    return stretched


def _extent(positions: Value | int, sequences: Sequences | None) -> tuple[Value | int, Value | int]:
    """Two terms whose difference is the largest position + 1. Neither is read on the host."""
    if sequences is None:
        if isinstance(positions, int):
            return positions, 0
        return amax(positions) if positions.numel else 0, -1
    boundaries, lengths = sequences
    if isinstance(positions, Value):
        largest = boundaries.program.empty((sequences.number,), int64)
        boundaries.program.emit(LargestPositions(largest, positions, sequences))
        return largest.unsqueeze(1), -1
    if lengths:
        return lengths.unsqueeze(1), 0
    column = boundaries.unsqueeze(1)
    return column.narrow(0, 1, sequences.number), column.narrow(0, 0, sequences.number)


def axis_of_each_pair(program: Program, sections: Shape, interleaved: bool) -> Value:
    return table_of(program, _owning_axes, sections, interleaved, entries=sum(sections))


def _owning_axes(sections: Shape, interleaved: bool) -> NDArray[np.int32]:
    count = len(sections)
    if not interleaved:
        return np.repeat(np.arange(count, dtype=np.int32), sections)
    owners = [i % count if i < count * sections[i % count] else 0 for i in range(sum(sections))]
    return np.array(owners, np.int32)


def _powers_of_growth(pairs: int) -> NDArray[np.float64]:
    """Theta grows by growth ** (R / (R - 2)), and so each frequency by this power of growth."""
    return np.linspace(0, -1, pairs, dtype=np.float64)


def _turns(pairs: int, options: Frequencies) -> NDArray[np.float64]:
    return _scaled_frequencies(pairs, options)[None] / math.tau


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


def magnitude_of(options: Frequencies) -> float:
    growth = math.log(max(options.read("scale"), 1))
    if options.scaling == "yarn":
        return 1 + 0.1 * growth
    if options.scaling == "longrope" and growth:
        length = options.read("original_max_pos")
        if length <= 1:
            raise ValueError(f"original_max_pos must exceed 1; got {options.original_max_pos}")
        return math.sqrt(1 + growth / math.log(length))
    return 1.0
