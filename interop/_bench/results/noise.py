"""When two sets of times differ by more than chance. All of it is in logarithms, so in ratios."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence

# Code and data that merely lie at other addresses differ by this much, in every round alike.
SMALLEST_DIFFERENCE = 0.03
_FEWEST_SAMPLES = 3
# For normal samples: the standard deviation over the median deviation, and the median's
# standard error over the mean's.
_SIGMA_PER_DEVIATION, _MEDIAN_ERROR = 1.4826, 1.2533


def spread(samples: Sequence[float]) -> float | None:
    """The standard deviation as a share of the time, in a form that outliers do not move."""
    if len(samples) < _FEWEST_SAMPLES:
        return None
    logs = [math.log(sample) for sample in samples]
    middle = statistics.median(logs)
    return _SIGMA_PER_DEVIATION * statistics.median(abs(log - middle) for log in logs)


def is_tie(first: Sequence[float], second: Sequence[float]) -> bool:
    """For samples from interleaved rounds, which a change in the machine's mood hits alike."""
    errors = []
    for samples in (first, second):
        scatter = spread(samples)
        assert scatter is not None
        # Three standard errors, and more where few samples leave the spread itself in doubt.
        errors.append((3 + 6 / len(samples)) * _MEDIAN_ERROR * scatter / math.sqrt(len(samples)))
    difference = abs(math.log(statistics.median(first) / statistics.median(second)))
    return difference <= max(math.hypot(*errors), math.log1p(SMALLEST_DIFFERENCE))


def between_runs(*sample_sets: Sequence[float]) -> float:
    """The share by which a ratio of medians may move by chance from one run to another.

    More rounds do not shrink it, since each run is one draw of the machine's state.
    """
    return math.expm1(2 * math.hypot(*[spread(samples) or 0 for samples in sample_sets]))
