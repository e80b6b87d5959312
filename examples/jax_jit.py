"""Our fused ops in a function that JAX compiles and differentiates."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp

from interop import ops


def ours(x: Any, norm: Any) -> Any:
    return ops.swiglu(ops.rms_norm(x, x.shape[-1], norm, eps=1e-6)).sum()


def theirs(x: Any, norm: Any) -> Any:
    gate, up = jnp.split(x * jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-6) * norm, 2, -1)
    return (jax.nn.silu(gate) * up).sum()


def main() -> None:
    x, norm = jnp.linspace(-1, 2, 256).reshape(4, 64), jnp.ones(64)
    (y, gradient), (wanted, its) = (jax.jit(jax.value_and_grad(f))(x, norm) for f in (ours, theirs))
    print(f"off by {abs(y - wanted):.0e}, its gradient by {abs(gradient - its).max():.0e}")


if __name__ == "__main__":
    main()
