"""Scaled dot-product attention."""

from __future__ import annotations

from .._core.dtype import MODEL_FLOATS, bool_, float32
from .._core.formula import IDENTITY
from .._core.primitives import Attention
from .._core.value import Value
from ._checks import INDEX_DTYPES, broadcast_to, check_dtype, check_rank, check_same_dtype
from ._declare import op
from ._options import as_float, as_int, as_positive

MAX_HEAD_SIZE = 1024
MAX_KEYS = 1 << 30


@op()
def attention(
    q: Value,
    k: Value,
    v: Value,
    mask: Value | None = None,
    *,
    causal: bool = False,
    scale: float | None = None,
    window: int | None = None,
    softcap: float | None = None,
    kv_lengths: Value | None = None,
) -> Value:
    """softmax(scale * q @ k.mT + mask) @ v on `[B, heads, S, D]`, without forming the scores.

    k and v may have fewer heads than q, and v may have its own head size; head sizes go up to
    1024. A query that may see no key gives zeros.

    Args:
        mask: broadcasts to `[B, heads, queries, keys]`. True means attend; floats are added.
        causal: a query sees no later key. The last query is aligned with the last live key.
        scale: 1 / sqrt(D) by default.
        window: a query sees its own key and the `window - 1` before it, so it implies `causal`.
        softcap: scores become softcap * tanh(score / softcap) before the mask.
        kv_lengths: `[B]`, how many keys of each sequence are live. The others are never read.

    >>> q, v = ad.zeros(1, 1, 2, 4), ad.tensor([[[[2.0], [4.0]]]])
    >>> ad.ops.attention(q, q, v, causal=True).tolist()
    [[[[2.0], [3.0]]]]
    """
    _check_operands(q, k, v)
    batch, heads, queries, head_size = q.shape
    keys = k.shape[2]
    if mask is not None:
        check_dtype(mask, (bool_, *MODEL_FLOATS))
        mask = broadcast_to(mask, (batch, heads, queries, keys))
    if kv_lengths is not None:
        check_dtype(kv_lengths, INDEX_DTYPES)
        if kv_lengths.shape != (batch,):
            raise ValueError(f"kv_lengths must have shape {(batch,)}; got {kv_lengths.shape}")
    if window is not None and as_int("window", window) < 1:
        raise ValueError(f"window must be at least 1; got {window}")
    scale = head_size**-0.5 if scale is None else as_float("scale", scale)
    softcap = 0.0 if softcap is None else as_positive("softcap", softcap, or_zero=True)

    out = q.program.result((batch, heads, queries, v.shape[3]), q.dtype)
    if keys == 0:
        q.program.map(out, IDENTITY, 0.0, compute=float32)
        return out
    causal = bool(causal) or window is not None
    window = window if window is not None and window < keys else 0
    q.program.emit(Attention(out, q, k, v, mask, kv_lengths, scale, causal, window, softcap))
    return out


def _check_operands(q: Value, k: Value, v: Value) -> None:
    check_dtype(q, MODEL_FLOATS)
    for operand in (q, k, v):
        check_rank(operand, "[B, heads, S, D]", 4)
        check_same_dtype(q, operand)
    if (k.shape[0], k.shape[3]) != (q.shape[0], q.shape[3]):
        raise ValueError(f"k has shape {k.shape}, whose B and D differ from q's in {q.shape}")
    if v.shape[:3] != k.shape[:3]:
        raise ValueError(f"v has shape {v.shape}, whose first three axes differ from k's {k.shape}")
    if q.shape[1] and (k.shape[1] == 0 or q.shape[1] % k.shape[1]):
        raise ValueError(f"q has {q.shape[1]} heads, which is no multiple of k's {k.shape[1]}")
    if k.shape[2] > MAX_KEYS:
        raise ValueError(f"k has {k.shape[2]} keys; the limit is {MAX_KEYS}")
    if not 1 <= q.shape[3] <= MAX_HEAD_SIZE or v.shape[3] > MAX_HEAD_SIZE:
        raise ValueError(
            f"head sizes must be from 1 to {MAX_HEAD_SIZE}; q's is {q.shape[3]}, v's {v.shape[3]}"
        )
