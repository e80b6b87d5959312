"""The primitive behind resizing and sampling."""

from __future__ import annotations

from typing import NamedTuple

from .value import Value

# As an offset: the tap adds nothing, and reads nothing. `blend.cu` has the same number.
OUTSIDE = -(2**62)


class Blend(NamedTuple):
    """out[i] = the sum over taps k of weights[k, i] * source[i], read offsets[k, i] elements on.

    The int64 offsets are known to be valid. The weights have their strides and the source's
    compute type. Without weights there is one tap, never OUTSIDE, which is copied.
    """

    out: Value
    source: Value
    offsets: Value
    weights: Value | None

    def first_taps(self) -> list[Value | None]:
        """The operands, all in the shape of `out`."""
        return [self.out, self.source, *(x and x.select(0, 0) for x in self[2:])]
