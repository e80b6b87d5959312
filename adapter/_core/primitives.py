"""The work that a backend must know how to run. Every op is written over these.

Operands are checked and already broadcast when they get here, `out` is never empty, and every
operand may have any strides and alignment. A *row* is the last axis.
"""

from __future__ import annotations

from typing import NamedTuple, Protocol

from .dtype import DType
from .folding import Fold
from .formula import Formula
from .value import Number, Value


class Position:
    """As an input of a Map with a one-dimensional `out`: the index of each element."""


MapInput = Value | Number | Position | int | float


class Map(NamedTuple):
    """out = formula(inputs), with each input converted to `compute` and one rounding at the end."""

    out: Value
    formula: Formula
    inputs: tuple[MapInput, ...]
    compute: DType


class ComplexMap(NamedTuple):
    """A Map for each part of a complex `out`. Its inputs are real, and hold no Position.

    With `is_read`, the second formula may read the real part of `out` as it was.
    """

    out: Value
    formulas: tuple[Formula, Formula]
    inputs: tuple[MapInput, ...]
    compute: DType
    is_read: bool

    def lower_generically(self) -> None:
        program, (real, imag) = self.out.program, self.out.parts()
        first = program.empty(real.shape, real.dtype) if self.is_read else real
        for part, formula in zip((first, imag), self.formulas, strict=True):
            program.emit(Map(part, formula, self.inputs, self.compute))
        if self.is_read:
            program.copy(real, first)


class Stage(NamedTuple):
    """One Map of a chain. Its result is rounded to `dtype`, as if it had been stored.

    `sources` count the chain's inputs first, and then the stages.
    """

    formula: Formula
    sources: tuple[int, ...]
    compute: DType
    dtype: DType


class Chain(tuple[Stage, ...]):
    __slots__ = ()


class FusedMap(NamedTuple):
    """out = the chain's last stage, bit for bit as separate Maps would give it."""

    out: Value
    chain: Chain
    inputs: tuple[Value | Number, ...]


class Lookup(NamedTuple):
    """Indices into an axis of `size` entries that lie `stride` elements apart.

    An index outside `low <= index < size` is an IndexError. Negative ones count from the end.
    If the lookup `is_lenient`, a Gather gives zeros for it instead, and a Scatter skips it.
    """

    indices: Value
    size: int
    stride: int
    low: int = 0
    is_lenient: bool = False


class Gather(NamedTuple):
    """out[i] = source[i], read `lookup.indices[i]` entries further on."""

    out: Value
    source: Value
    lookup: Lookup


class Scatter(NamedTuple):
    """out[i], `lookup.indices[i]` entries further on, = source[i]; nothing if an index is bad.

    Writes can meet only along axes on which `out` has stride 0. With `in_order`, and always on the
    CPU, they happen in row-major order. Without a `fold`, both have one unsigned dtype.

    A `fold` combines source[i] with what is there, and `out` then has the source's compute type.
    For COMPLEX_PRODUCT, which must be in order, they are real parts with the imaginary ones beside.
    """

    out: Value
    source: Value
    lookup: Lookup
    fold: Fold | None = None
    in_order: bool = False


class Matmul(NamedTuple):
    """out[..., M, N] = epilogue(a[..., M, K] @ b[..., K, N] + bias + residual), with K > 0.

    Both addends have the shape of the product. If that is twice as wide as `out`, the product is
    *gated*: the epilogue's operands are its two halves.
    """

    out: Value
    a: Value
    b: Value
    bias: Value | None
    epilogue: Formula
    residual: Value | None = None

    @property
    def is_gated(self) -> bool:
        return self.b.shape[-1] > self.out.shape[-1]


class Scaling(NamedTuple):
    """alpha * result + beta * addend. An addend has the shape and dtype of the result, may be the
    very same view, and counts for nothing, NaN included, where beta is 0."""

    alpha: Number
    beta: Number | None = None
    addend: Value | None = None


class Contract(NamedTuple):
    """out = the sum of a * b over their last axes, which are not empty.

    Both have the shape of `out` followed by those axes, with stride 0 along the ones that they
    lack. They have one dtype. So has `out`, unless it is float32 and they are 16-bit floats.
    """

    out: Value
    a: Value
    b: Value
    scaling: Scaling | None = None


class ContractPair(NamedTuple):
    """Two contractions, where `first.out` is a temporary that only `second.a` reads."""

    out: Value
    first: Contract
    second: Contract

    def lower_generically(self) -> None:
        self.out.program.emit(self.first)
        self.out.program.emit(self.second)


class Attention(NamedTuple):
    """Attention on [B, heads, S, D], over up to `keys` keys. A zero window or softcap is none.

    With a `block_table`, k and v are [blocks, heads, block_size, D], and key i of sequence b is
    slot i % block_size of block `block_table[b, i // block_size]`. Only entries for keys that some
    query sees are read, and checked.
    """

    out: Value
    q: Value
    k: Value
    v: Value
    mask: Value | None
    kv_lengths: Value | None
    block_table: Value | None
    keys: int
    scale: float
    causal: bool
    window: int
    softcap: float


class Primitive(Protocol):
    """A NamedTuple such as those above.

    One that a backend has no lowering for must have `lower_generically()`, which emits others.
    """

    @property
    def out(self) -> Value: ...
