"""JAX. It lends its stream and its memory only to the calls in a compiled function."""

from __future__ import annotations

from typing import Any

import adapter as ad
from adapter._core.usage import usage_of

from .._convert import to_jax
from ..ops._signatures import leaves
from .base import Framework

_INT32_LIMIT = 2**31


class Adapter(Framework):
    def convert(self, tensor: ad.Tensor) -> Any:
        if tensor.dtype is ad.int64 and not self.library.config.jax_enable_x64:
            tensor = narrowed(tensor)
        elif tensor._storage._shared and tensor._layout.writable:
            tensor = tensor.contiguous(force_copy=True)  # Its owner might change it.
        if any(writer.suspects() for writer in usage_of(tensor.schedule()._storage).writers):
            tensor.synchronize()  # JAX would never ask whether an index was bad.
        return to_jax(tensor)

    def intercept(self, name: str, arguments: dict[str, Any]) -> Any:
        if not any(isinstance(x, self.library.core.Tracer) for x in leaves(arguments)):
            return None
        from ..ops._jax_calls import call_traced

        return call_traced(name, arguments)


def narrowed(tensor: ad.Tensor) -> ad.Tensor:
    """Indices and counts are int32 in JAX."""
    if tensor.numel():
        low, high = [end.item() for end in tensor.aminmax()]
        if low < -_INT32_LIMIT or high >= _INT32_LIMIT:
            raise OverflowError(f"the result spans {low} to {high}, so it needs jax_enable_x64")
    return tensor.cast(ad.int32)
