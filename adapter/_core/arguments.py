"""How a launch's arguments reach a kernel: as 8-byte words, the same on both backends.

`Packed` splits each argument into a *form*, for which the kernel is compiled, and words, which it
reads when it runs. Sizes and strides are always words, so a new length never compiles.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterable
from typing import NamedTuple

from .dtype import DType
from .formula import Formula
from .primitives import Chain
from .value import Number, Value, Varying


class Access(enum.StrEnum):
    """How the elements of a row lie."""

    DENSE = "dense"
    ALIGNED = "aligned"  # dense, and every row starts on a boundary that the backend can exploit
    WHOLE = "whole"  # aligned, and its length is a multiple of the kernel's vectors
    BROADCAST = "broadcast"
    STRIDED = "strided"


class Extents(NamedTuple):
    """The sizes of the axes before the row. Its words are those sizes."""

    sizes: tuple[int, ...]


class Constant(NamedTuple):
    """An option that is compiled into the kernel."""

    value: int | bool | str | DType | Formula | Chain


class ExtentsForm(NamedTuple):
    rank: int


class ArrayForm(NamedTuple):
    """Its words are the address, the strides of `rank` outer axes, and the stride within a row."""

    dtype: DType
    rank: int
    access: Access


class GroupForm(NamedTuple):
    members: tuple[Form, ...]


Argument = Value | Number | Extents | Constant | int | float | None | list["Argument"]
# A scalar's form is "int" or "float".
Form = ArrayForm | ExtentsForm | GroupForm | Constant | str | None


class Packed:
    """A call puts one of `operands` at each of `slots` in `words`.

    `codes` has each word's `struct` code. `classify_dense` says how dense rows are accessed.
    """

    __slots__ = ("_classify_dense", "codes", "forms", "operands", "slots", "words")

    def __init__(
        self, arguments: Iterable[Argument], classify_dense: Callable[[Value], Access]
    ) -> None:
        self.words: list[int | float] = []
        self.codes = ""
        self.slots: list[int] = []
        self.operands: list[Value | Number] = []
        self._classify_dense = classify_dense
        self.forms = tuple([self._add(argument) for argument in arguments])

    def _add(self, argument: Argument) -> Form:
        if isinstance(argument, Value):
            self._add_operand(argument, "q")
            self._add_integers(argument.strides)
            return ArrayForm(argument.dtype, len(argument.shape) - 1, self._access(argument))
        if argument is None or isinstance(argument, Constant):
            return argument
        if isinstance(argument, int):
            self._add_integers((argument,))
            return "int"
        if isinstance(argument, float):
            self.words.append(argument)
            self.codes += "d"
            return "float"
        if isinstance(argument, Extents):
            self._add_integers(argument.sizes)
            return ExtentsForm(len(argument.sizes))
        if isinstance(argument, Number):
            if argument.type is complex:
                raise TypeError(f"{argument.name} must be a real number; got a complex one")
            self._add_operand(argument, "d" if argument.type is float else "q")
            return "float" if argument.type is float else "int"
        return GroupForm(tuple([self._add(member) for member in argument]))

    def _add_operand(self, operand: Value | Number, code: str) -> None:
        self.slots.append(len(self.words))
        self.operands.append(operand)
        self.words.append(0)
        self.codes += code

    def _add_integers(self, integers: tuple[int, ...]) -> None:
        if Varying in map(type, integers):
            for slot, integer in enumerate(integers, len(self.words)):
                if isinstance(integer, Varying):
                    self.slots.append(slot)
                    self.operands.append(integer.number)
        self.words += integers
        self.codes += "q" * len(integers)

    def _access(self, array: Value) -> Access:
        if array.has_dense_rows:
            return self._classify_dense(array)
        return Access.STRIDED if array.strides[-1] else Access.BROADCAST
