"""Contractions by equation."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._core.dtype import OF_PYTHON_TYPE
from .._core.errors import named_errors
from .._core.tensor import Tensor, TensorLike
from ._dispatch import Op
from ._exchange import as_tensor
from ._from_values import tensor

_EINSUM = Op("einsum", "_einsum.einsum")
_CONTRACT = Op("contract", "_einsum.contract")
_LETTERS = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
_MAX_LABEL = 50_000


def einsum(
    equation: Any, *operands: Any, out: TensorLike | None = None, library: str | None = None
) -> Tensor:
    """The product of the operands, summed over the labels that the equation's output lacks.

    It takes NumPy's and PyTorch's equations, and their form with a list of ints after each operand.
    The result has the promoted dtype, and is a view if one operand is merely rearranged. `library`
    forces a route, as in `adapter.preferences`.

    >>> ad.ops.einsum("ij,j,i->", ad.eye(2), ad.tensor([1, 2]), ad.tensor([10, 100])).item()
    210.0
    """
    if type(equation) is not str:
        equation, operands = _from_sublists([equation, *operands])
    elif out is None and library is None:
        try:
            plan = _EINSUM.plans[equation, tuple([x._layout for x in operands]), None, None]
        except (KeyError, AttributeError):
            pass
        else:
            return plan(*operands, None)  # type: ignore[no-any-return]
    result: Tensor = _EINSUM.call(equation, _tensors("einsum", operands), library, out)
    return result


def contract(
    equation: str,
    *operands: TensorLike,
    alpha: complex = 1,
    beta: complex | None = None,
    addend: TensorLike | None = None,
    out: TensorLike | None = None,
    library: str | None = None,
) -> Tensor:
    """alpha * einsum(equation, *operands) + beta * addend, in one pass where a library can.

    `beta` is 1 unless given. The addend broadcasts to the result and may be `out` itself. Where
    beta is 0, not even its NaNs count. The result is never a view.

    >>> x = ad.ones(2, 2)
    >>> ad.ops.contract("ik,kj->ij", x, x, alpha=3, beta=-1, addend=ad.eye(2)).tolist()
    [[5.0, 6.0], [6.0, 5.0]]
    """
    if addend is None and beta is not None and (getattr(beta, "ndim", False) or beta != 0):
        raise ValueError(f"contract: beta is {beta}, but there is no addend")
    is_plain = addend is None and type(alpha) in (int, float) and alpha == 1
    scaling = (None if is_plain else alpha, None if addend is None else 1 if beta is None else beta)
    tensors = _tensors("contract", operands)
    result: Tensor = _CONTRACT.call(equation, tensors, *scaling, addend, library, out)
    return result


def equation_and_operands(equation: Any, operands: Sequence[Any]) -> tuple[str, Sequence[Any]]:
    """The arguments of `einsum` in their usual form."""
    if type(equation) is not str:
        equation, operands = _from_sublists([equation, *operands])
    return equation, _unlisted(operands)


def _unlisted(operands: Sequence[Any]) -> Sequence[Any]:
    is_one_list = len(operands) == 1 and isinstance(operands[0], (list, tuple))
    return operands[0] if is_one_list else operands


def _tensors(op: str, operands: Sequence[Any]) -> Sequence[Any]:
    """They may come as one list. A number becomes a tensor, which promotes by its kind alone."""
    operands = _unlisted(operands)
    if not operands:
        raise ValueError(f"{op}: there are no operands")
    numbers = [x.item() if isinstance(x, np.generic) else x for x in operands]
    arrays = [x for x in numbers if type(x) not in OF_PYTHON_TYPE]
    if len(arrays) == len(operands):
        return operands
    with named_errors(op):
        like = as_tensor(arrays[0], "an operand") if arrays else tensor(False)

        def as_scalar(number: complex) -> Tensor:
            own = OF_PYTHON_TYPE[type(number)]
            exact = tensor(np.array(number), device=like.device)
            return exact.to(own if own._kind > like.dtype._kind else like.dtype)

        return [as_scalar(x) if type(x) in OF_PYTHON_TYPE else x for x in numbers]


def _from_sublists(arguments: Sequence[Any]) -> tuple[str, tuple[Any, ...]]:
    if isinstance(arguments[0], str | bytes):
        text = arguments[0]
        return text.decode() if isinstance(text, bytes) else str(text), tuple(arguments[1:])
    if len(arguments) < 2:
        raise TypeError(f"einsum: equation must be a string; got {arguments[0]!r:.80}")
    equation = ",".join(map(_term_of, arguments[1::2]))
    if len(arguments) % 2:
        equation += "->" + _term_of(arguments[-1])
    return equation, tuple(arguments[0:-1:2])


def _term_of(sublist: Any) -> str:
    try:
        labels = [label if label is ... else operator.index(label) for label in sublist]
    except TypeError:
        raise TypeError(
            "einsum: the first argument is no equation, so each operand must be followed by a list "
            f"of ints and '...'; got {sublist!r:.80}"
        ) from None
    characters = []
    for label in labels:
        if label is ...:
            characters.append("...")
        elif 0 <= label < _MAX_LABEL:
            # The others are ideographs and beyond, among which there is no white space.
            characters.append(_LETTERS[label] if label < len(_LETTERS) else chr(0x20000 + label))
        else:
            raise ValueError(f"einsum: a label must be from 0 to {_MAX_LABEL - 1}; got {label}")
    return "".join(characters)
