"""Contraction, reduction, permutation and the elementwise operations."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, overload

from .._core.dtype import DType
from .._core.errors import named_errors
from .._core.tensor import Tensor, TensorLike
from . import _blocks, _dense
from ._dispatch import LocalOp
from ._sparse import BlockSparseTensor, wrap

_CONTRACT = LocalOp("contract", _dense.contraction)
_CONTRACT_BLOCKS = LocalOp("contract", _blocks.contraction)
_REDUCE = LocalOp("reduce", _dense.reduction)
_PERMUTE = LocalOp("permute", _dense.permutation)
_ELEMENTWISE = LocalOp("elementwise", _dense.elementwise)


@overload
def contract(
    equation: str,
    *operands: TensorLike,
    alpha: complex = 1,
    beta: complex | None = None,
    addend: TensorLike | None = None,
    conjugate: Sequence[bool] | None = None,
    out: TensorLike | None = None,
    library: str | None = None,
) -> Tensor: ...
@overload
def contract(
    equation: str,
    *operands: BlockSparseTensor,
    alpha: complex = 1,
    beta: complex | None = None,
    addend: BlockSparseTensor | None = None,
    conjugate: Sequence[bool] | None = None,
    out: BlockSparseTensor | None = None,
    library: str | None = None,
) -> BlockSparseTensor: ...
def contract(
    equation: str,
    *operands: Any,
    alpha: complex = 1,
    beta: complex | None = None,
    addend: Any = None,
    conjugate: Sequence[bool] | None = None,
    out: Any = None,
    library: str | None = None,
) -> Any:
    """`ops.contract`, which here also conjugates operands and takes two block-sparse ones.

    `conjugate` has an entry for each operand. A block-sparse result has each block that a product
    or the addend reaches. With `out`, only the blocks that it has are computed.

    >>> z = ad.tensor([3 + 4j])
    >>> ad.cutensor.contract("i,i->", z, z, conjugate=[True, False]).item()
    (25+0j)
    """
    beta = _beta("contract", beta, addend)
    if not operands:
        raise ValueError("contract: there are no operands")
    if not any(isinstance(x, BlockSparseTensor) for x in (*operands, addend, out)):
        is_plain = addend is None and type(alpha) in (int, float) and alpha == 1
        scale = None if is_plain else _given("contract", alpha)
        return _CONTRACT.call(equation, operands, conjugate, scale, beta, addend, library, out)
    with named_errors("contract"):
        others = [x for x in (addend, out) if x is not None]
        if not all(isinstance(x, BlockSparseTensor) for x in (*operands, *others)):
            raise TypeError("the operands, addend and out must be all block-sparse or all dense")
        if len(operands) != 2:
            raise ValueError(f"it takes two block-sparse operands; got {len(operands)}")
        if not isinstance(equation, str):
            raise TypeError(f"equation must be a string; got {equation!r:.80}")
        patterns = [x and x._pattern for x in (*operands, addend, out)]
        blocks = _blocks.arrange(equation, *patterns)
    values = _CONTRACT_BLOCKS.call(
        [x._values for x in operands], blocks, conjugate, alpha, beta,
        addend and addend._values, patterns[2], library, out and out._values,
    )  # fmt: skip
    return out or wrap(values, blocks[-1].pattern)


def reduce(
    equation: str,
    x: TensorLike,
    *,
    op: str = "add",
    unary: str = "identity",
    alpha: complex = 1,
    beta: complex | None = None,
    addend: TensorLike | None = None,
    out: TensorLike | None = None,
    library: str | None = None,
) -> Tensor:
    """alpha * (unary(x) joined by `op` along the labels that the output lacks) + beta * addend.

    `op` is `"add"`, `"mul"`, `"max"` or `"min"`. `beta` is 1 unless given.

    >>> ad.cutensor.reduce("ij->i", ad.tensor([[1.0, -5.0]]), op="max", unary="abs").tolist()
    [5.0]
    """
    beta = _beta("reduce", beta, addend)
    result: Tensor = _REDUCE.call(equation, x, op, unary, alpha, beta, addend, library, out)
    return result


def permute(
    equation: str,
    x: TensorLike,
    *,
    alpha: complex = 1,
    unary: str = "identity",
    dtype: DType | None = None,
    out: TensorLike | None = None,
    library: str | None = None,
) -> Tensor:
    """alpha * unary(x), copied with its axes in the output's order and converted to `dtype`.

    >>> ad.cutensor.permute("ij->ji", ad.tensor([[1.0, 2.0]]), alpha=3).tolist()
    [[3.0], [6.0]]
    """
    result: Tensor = _PERMUTE.call(equation, x, unary, alpha, dtype, library, out)
    return result


def elementwise(
    equation: str,
    *operands: TensorLike,
    op: str | Sequence[str] = "add",
    unary: str | Sequence[str] = "identity",
    scales: Sequence[complex] | None = None,
    dtype: DType | None = None,
    out: TensorLike | None = None,
    library: str | None = None,
) -> Tensor:
    """Two or three terms `scale * unary(operand)`, joined from the left by `op`.

    `op` is `"add"`, `"mul"`, `"max"` or `"min"`, or one of them for each join. `unary` is one name,
    or one for each operand. An operand is broadcast along the labels that it lacks.

    >>> a, b = ad.tensor([1.0, 2.0]), ad.tensor([4.0, 9.0])
    >>> ad.cutensor.elementwise("i,j->ij", a, b, unary=["neg", "sqrt"], scales=[10, 1]).tolist()
    [[-8.0, -7.0], [-18.0, -17.0]]
    """
    count = len(operands)
    if count not in (2, 3):
        raise ValueError(f"elementwise: it takes two or three operands; got {count}")
    scales = (1,) * count if scales is None else scales
    if not isinstance(scales, list | tuple) or any(scale is None for scale in scales):
        raise TypeError(f"elementwise: scales must be a list of numbers; got {scales!r:.80}")
    if len(scales) != count:
        raise ValueError(f"elementwise: scales has {len(scales)} entries, for {count} operands")
    three = (*scales, None)[:3]
    result: Tensor = _ELEMENTWISE.call(equation, operands, op, unary, *three, dtype, library, out)
    return result


def _given(op: str, alpha: complex | None) -> complex:
    if alpha is None:
        raise TypeError(f"{op}: alpha must be a number; got None")
    return alpha


def _beta(op: str, beta: complex | None, addend: object) -> complex | None:
    if addend is not None:
        return 1 if beta is None else beta
    if beta is not None and (getattr(beta, "ndim", False) or beta != 0):
        raise ValueError(f"{op}: beta is {beta}, but there is no addend")
    return None
