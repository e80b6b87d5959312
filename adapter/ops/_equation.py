"""Reading an einsum equation, in any form that NumPy or PyTorch takes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from .._core.layout import Shape

# A character, or for an axis under the ellipsis its position from the end: -1, -2 and so on.
Label = str | int
Labels = tuple[Label, ...]


class Equation(NamedTuple):
    """An operand's axis has its label's size, or else length 1 and is broadcast."""

    inputs: list[Labels]
    output: Labels
    sizes: dict[Label, int]

    @property
    def shape(self) -> Shape:
        return tuple([self.sizes[label] for label in self.output])


def parse(equation: object, shapes: Sequence[Shape]) -> Equation:
    if not isinstance(equation, str):
        raise TypeError(f"equation must be a string; got {equation!r:.80}")
    left, arrow, right = "".join(equation.split()).partition("->")
    terms = left.split(",")
    if len(terms) != len(shapes):
        raise ValueError(
            f"equation {equation!r:.80} has {len(terms)} terms, for {len(shapes)} operands"
        )
    inputs = [
        _input(term, n, shape) for n, (term, shape) in enumerate(zip(terms, shapes, strict=True))
    ]
    sizes = _sizes(inputs, shapes)
    spread = sorted(label for label in sizes if isinstance(label, int))
    if not arrow:
        once = [label for label in sizes if isinstance(label, str) and left.count(label) == 1]
        return Equation(inputs, (*spread, *sorted(once)), sizes)
    before, ellipsis, after = _split(right, "the output")
    for label in before + after:
        if label not in sizes:
            raise ValueError(f"the output {right!r} has label {label!r}, which no operand has")
        if right.count(label) > 1:
            raise ValueError(f"the output {right!r} has label {label!r} more than once")
    return Equation(inputs, (*before, *(spread if ellipsis else ()), *after), sizes)


def _split(term: str, owner: str) -> tuple[str, str, str]:
    before, ellipsis, after = term.partition("...")
    for character in before + after:
        # Beyond 52 labels, opt_einsum and its users go on with any other characters.
        if character.isascii() and not character.isalpha():
            raise ValueError(
                f"{owner} is {term!r}, in which {character!r} is neither a letter nor part of one "
                "'...'"
            )
    return before, ellipsis, after


def _input(term: str, position: int, shape: Shape) -> Labels:
    before, ellipsis, after = _split(term, f"the term of operand {position}")
    spread = len(shape) - len(before) - len(after)
    if spread < 0 or (spread and not ellipsis):
        raise ValueError(
            f"operand {position} has shape {shape}, but its term {term!r} names "
            f"{len(before + after)} axes"
        )
    return (*before, *range(-spread, 0), *after)


def _sizes(inputs: Sequence[Labels], shapes: Sequence[Shape]) -> dict[Label, int]:
    sizes: dict[Label, int] = {}
    givers: dict[Label, int] = {}
    for position, (labels, shape) in enumerate(zip(inputs, shapes, strict=True)):
        own: dict[Label, int] = {}
        for label, size in zip(labels, shape, strict=True):
            name = f"label {label!r}" if isinstance(label, str) else f"axis {label} of '...'"
            if own.setdefault(label, size) != size:
                raise ValueError(f"{name} has sizes {own[label]} and {size} in operand {position}")
            if sizes.get(label, 1) == 1:
                sizes[label], givers[label] = size, position
            elif size not in (1, sizes[label]):
                raise ValueError(
                    f"{name} has size {sizes[label]} in operand {givers[label]}, "
                    f"but size {size} in operand {position}"
                )
    return sizes
