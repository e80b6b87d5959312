"""`adapter check`: every kernel against its formula in float64, with NumPy alone."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import adapter as ad
from adapter import ops

from ._info import survey

Array = NDArray[np.float64]
# One rounding of the result, and for float32 the rounding of its sums.
_RELATIVE_ERROR = {ad.float32: 1e-5, ad.float16: 2**-11 + 1e-5, ad.bfloat16: 2**-8 + 1e-5}
_FLOAT32_NOISE = 1e-5
_ROWS, _POSITIONS = [3, 0, 4], [0, 7, 1_000_000]


class Case(NamedTuple):
    name: str
    shapes: list[tuple[int, ...]]
    ours: Callable[..., ad.Tensor]
    formula: Callable[..., Any]
    # Tensor cores round attention's weights too, so its error scales with the values mixed.
    rounds_terms: bool = False


def _softmax(x: Array) -> Any:
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def _rms_norm(x: Array, weight: Array) -> Any:
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5) * weight


def _gelu_tanh(x: Array) -> Any:
    return x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2


def _rotary(x: Array) -> Any:
    half = x.shape[-1] // 2
    angles = np.outer(_POSITIONS, 10000.0 ** (-np.arange(half) / half))
    turned = (x[..., :half] + 1j * x[..., half:]) * np.exp(1j * angles)
    return np.concatenate([turned.real, turned.imag], -1)


def _attention(q: Array, k: Array, v: Array) -> Any:
    queries, keys = q.shape[2], k.shape[2]
    scores = q @ k.mT / math.sqrt(q.shape[-1])
    return _softmax(np.where(np.tri(queries, keys, keys - queries), scores, -np.inf)) @ v


def _with_rows(x: Array, rows: Array) -> Array:
    x[_ROWS] = rows
    return x


def _beside(x: ad.Tensor, indices: list[int]) -> ad.Tensor:
    return ad.tensor(indices, device=x.device)


def _einsum(equation: str, *shapes: tuple[int, ...]) -> Case:
    ours, formula = partial(ops.einsum, equation), partial(np.einsum, equation)
    return Case(f"einsum {equation}", list(shapes), ours, formula)


def _signs(x: ad.Tensor) -> ad.Tensor:
    return x.sign().cast(ad.float8_e4m3fn)


def _traced(x: ad.Tensor, y: ad.Tensor) -> ad.Tensor:
    with ad.tracing():
        return (x + y).relu() * y


def _replayed(x: ad.Tensor, weight: ad.Tensor) -> ad.Tensor:
    @ad.capture
    def captured(rows: ad.Tensor) -> ad.Tensor:
        return (rows + 1) @ weight

    captured(ad.zeros_like(x))
    return captured(x)


CASES = [
    Case("add, broadcast", [(5, 1003), (1003,)], ops.add, np.add),
    Case(
        "mul, strided",
        [(9, 70), (35, 9)],
        lambda x, y: x[:, ::2] * y.T,
        lambda x, y: x[:, ::2] * y.T,
    ),
    Case("copy_", [(6, 33), (33, 6)], lambda x, y: x.copy_(y.T), lambda x, y: y.T),
    Case(
        "swiglu",
        [(7, 256)],
        ops.swiglu,
        lambda x: x[:, :128] * x[:, 128:] / (1 + np.exp(-x[:, :128])),
    ),
    Case("softmax", [(5, 4096)], ops.softmax, _softmax),
    Case("softmax, wide", [(2, 40001)], ops.softmax, _softmax),
    Case("rms_norm", [(9, 111), (111,)], lambda x, w: x.rms_norm(111, w, eps=1e-5), _rms_norm),
    Case(
        "add_rms_norm",
        [(3, 3584), (3, 3584), (3584,)],
        lambda x, r, w: x.add_rms_norm(r, weight=w, eps=1e-5)[0],
        lambda x, r, w: _rms_norm(x + r, w),
    ),
    Case(
        "rotary_embedding",
        [(1, 5, 3, 64)],
        lambda x: x.rotary_embedding(_beside(x, _POSITIONS)),
        _rotary,
    ),
    Case("embedding", [(5, 72)], lambda x: ops.embedding(_beside(x, _ROWS), x), lambda x: x[_ROWS]),
    Case(
        "index_copy_",
        [(5, 72), (3, 72)],
        lambda x, y: x.index_copy_(0, _beside(x, _ROWS), y),
        _with_rows,
    ),
    Case("argmax", [(3, 5000)], lambda x: x.argmax(-1), lambda x: x.argmax(-1)),
    Case("sum, along rows", [(3, 20001)], lambda x: x.sum(1), lambda x: x.sum(1)),
    Case("amax, down columns", [(700, 48)], lambda x: x.amax(0), lambda x: x.max(0)),
    Case("cumsum", [(3, 1500)], lambda x: x.cumsum(1), lambda x: x.cumsum(1)),
    Case("traced chain", [(5, 203), (203,)], _traced, lambda x, y: np.maximum(x + y, 0) * y),
    Case("captured", [(4, 24), (24, 24)], _replayed, lambda x, w: (x + 1) @ w),
    _einsum("mhkn,ukvh->munv", (9, 6, 7, 8), (10, 7, 8, 6)),
    _einsum("nchw,dc->ndhw", (2, 3, 16, 24), (3, 3)),
    Case(
        "einsum, own kernel",
        [(70, 33), (33, 66)],
        partial(ops.einsum, "ik,kj->ij", library="adapter"),
        np.matmul,
    ),
    Case(
        "scaled_mm",
        [(16, 32), (48, 32)],
        lambda x, w: ops.scaled_mm(_signs(x), _signs(w).T, 0.5, 3.0),
        lambda x, w: 1.5 * np.sign(x) @ np.sign(w).T,
    ),
    Case("linear, one row", [(1, 72), (50, 72), (50,)], ops.linear, lambda x, w, b: x @ w.T + b),
    Case(
        "linear, gelu_tanh",
        [(40, 64), (48, 64), (48,)],
        lambda x, w, b: x.linear(w, b, activation="gelu_tanh"),
        lambda x, w, b: _gelu_tanh(x @ w.T + b),
    ),
    Case(
        "linear, float32 x",
        [(3, 72), (50, 72)],
        lambda x, w: x.cast(ad.float32).linear(w),
        lambda x, w: x @ w.T,
    ),
    Case("matmul, one row", [(1, 33), (33, 70)], ops.matmul, np.matmul),
    Case("matmul, batched", [(3, 21, 33), (3, 33, 19)], ops.matmul, np.matmul),
    *(
        Case(
            f"attention, {name}",
            [(1, 2, queries, 64), (1, 1, keys, 64), (1, 1, keys, 64)],
            lambda q, k, v: ops.attention(q, k, v, causal=True),
            _attention,
            rounds_terms=True,
        )
        for name, queries, keys in [("decoding", 1, 600), ("prompt", 70, 90)]
    ),
]


def run(only: ad.Device | None) -> bool:
    """Print a line for each case, and return whether all passed."""
    devices = [only] if only else []
    for device, facts in () if only else survey():
        if isinstance(facts, dict):
            devices.append(device)
        else:
            print(f"{device}: not checked: {facts}")
    outcomes = []
    for device in devices:
        ad.empty(0, device=device)
        for case in CASES:
            problems = [_problem(case, dtype, device) for dtype in _RELATIVE_ERROR]
            outcomes += problems
            found = "; ".join(filter(None, problems))
            print(f"{device}: {case.name}: {f'FAILED: {found}' if found else 'ok'}", flush=True)
    print(f"{outcomes.count(None)} passed, {len(outcomes) - outcomes.count(None)} failed")
    return not any(outcomes)


def _problem(case: Case, dtype: ad.DType, device: ad.Device) -> str | None:
    generator = np.random.default_rng(0)
    # Every dtype holds these values, and the sum of two, exactly.
    inputs = [generator.integers(-127, 128, shape) / 128 for shape in case.shapes]
    try:
        result = case.ours(*(ad.tensor(x, dtype, device) for x in inputs))
        actual = result.cast(ad.float64).to("cpu").numpy()
    except ad.VendorError as error:
        return f"{dtype}: {error}"
    expected = case.formula(*inputs)
    if actual.shape != expected.shape:
        return f"{dtype}: shape {actual.shape}, not {expected.shape}"
    relative = _RELATIVE_ERROR.get(result.dtype, 0)
    magnitude = np.abs(expected) + (0.5 if case.rounds_terms else 0)
    # The last term is half of float16's smallest step.
    allowed = relative * magnitude + _FLOAT32_NOISE * np.abs(expected).mean() + 2**-25
    wrong = ~(np.abs(actual - expected) <= allowed)
    if not wrong.any():
        return None
    return f"{dtype}: {wrong.sum()} wrong, the first {actual[wrong][0]} for {expected[wrong][0]}"
