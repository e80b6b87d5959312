"""The ops under JAX's transformations."""

import re
import runpy

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

import adapter as ad
import interop
from interop import ops
from interop.ops._signatures import leaves, mapped, written_by
from interop.ops._torch_library import SLOTS
from tests.interop.gradient_cases import as_tuple, named
from tests.interop.op_examples import calls_of, copied
from tests.support import ROOT, randn, sweep

X = randn(3, 8).numpy()
FUSED = [name for name in SLOTS if "state" not in written_by(name)]


def close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=2e-5, atol=2e-5)


@pytest.mark.parametrize(("name",), sweep([("attention",), ("qlinear_woq",), ("moe",)], FUSED))
def test_a_fused_op_under_jit(name):
    for given, keywords in calls_of(name):

        def call(given=given, keywords=keywords):
            arrays, named = copied((given, keywords), lambda x: jnp.copy(interop.to_jax(x)))
            assert any(isinstance(x, jax.core.Tracer) for x in leaves((arrays, named)))
            return getattr(ops, name)(*arrays, **named)

        with jax.enable_x64():
            actual = jax.block_until_ready(jax.jit(call)())
        expected = mapped(interop.to_numpy, getattr(ad.ops, name)(*given, **keywords))
        for a, b in zip(leaves(actual), leaves(expected), strict=True):
            np.testing.assert_array_equal(np.asarray(a), b, strict=True)


@pytest.mark.parametrize(
    "case", named(["rms added", "swiglu", "linear", "einsum", "rotary lookup"])
)
def test_gradients_follow_the_formula(case):
    def as_jax(x):
        return jnp.asarray(x.numpy()) if isinstance(x, torch.Tensor) else x

    def call(operands):
        if case.op == "einsum":
            return (ops.einsum(case.options["equation"], *operands.values()),)
        return as_tuple(getattr(ops, case.op)(**operands, **mapped(as_jax, case.options)))

    operands, incoming = case.operands(torch.float32), case.incoming(torch.float32)
    backward = jax.jit(lambda operands, incoming: jax.vjp(call, operands)[1](incoming)[0])
    actual = backward(*mapped(as_jax, (operands, tuple(incoming))))
    for name, expected in case.expected(operands, incoming).items():
        close(actual[name], expected)


def test_complex_gradients_follow_jaxs_convention():
    z, incoming = X[0] + 1j * X[1], X[1] - 2j * X[2]
    ours, theirs = (
        jax.vjp(lambda *operands, f=f: f("i,i,i->i", *operands), z, z[::-1], X[2])[1](incoming)
        for f in (ops.einsum, jnp.einsum)
    )
    close(ours, theirs)


@pytest.mark.parametrize(
    "doubled_sum",
    [
        lambda x: ops.einsum(",ij->", 2.0, x),
        lambda x: ops.einsum("ij,->", [x, np.float32(2)]),
        lambda x: ops.einsum(x, [0, 1], np.full(8, 2, np.float32), [1], []),
    ],
)
def test_each_form_of_einsum_has_a_gradient(doubled_sum):
    value, gradient = jax.value_and_grad(doubled_sum)(X)
    close(value, 2 * X.sum())
    close(gradient, np.full_like(X, 2))


def test_vmap_and_scan():
    expected = jax.nn.softmax(X)
    close(jax.vmap(ops.softmax)(X), expected)
    close(jax.lax.scan(lambda _, row: (None, ops.softmax(row)), None, X)[1], expected)


@pytest.mark.parametrize("how", [lambda function: function, jax.jit], ids=["eager", "jit"])
def test_nothing_is_narrowed_unseen(how):
    x = jnp.asarray(X)
    indices = how(lambda x: ops.argmax(x, 1))(x)
    assert indices.dtype == np.int32 and indices.tolist() == X.argmax(1).tolist()
    with pytest.raises(Exception, match="spans 4294967296 to 4294967296"):
        how(ops.sum)(jnp.full(4, 2**30)).block_until_ready()
    with pytest.raises(BufferError, match="cast: JAX would narrow float64 to float32"):
        how(lambda x: ops.cast(x, ad.float64))(x)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (jax.grad(lambda x: ops.softmax(x).sum()), "softmax: a gradient is needed"),
        (jax.grad(lambda x: ops.swiglu(x, alpha=x.sum()).sum()), "swiglu: alpha must be static"),
        (jax.jit(lambda x: ops.add_(x, 1.0)), "add_: x is read-only"),
        (jax.jit(lambda x: ops.neg(x, out=X.copy())), "neg: out is read-only"),
        (jax.jit(lambda x: ops.linear(x, x.T)), r"linear: x has shape \(3, 8\)"),
        (jax.jit(ops.nonzero), "the result's size depends on its values"),
        (jax.jit(lambda x: ops.quantize_to_scheme(x, "int8")), "a result that is a QTensor"),
        (jax.jit(lambda x: ops.embedding(jnp.array([9]), x)), "embedding: ids holds 9"),
    ],
)
def test_what_is_refused(function, message):
    with pytest.raises(Exception, match=message):
        function(X).block_until_ready()


def test_the_example(capsys):
    runpy.run_path(str(ROOT / "examples/jax_jit.py"), run_name="__main__")
    errors = re.findall(r"by ([\d.e+-]+)", capsys.readouterr().out)
    assert len(errors) == 2 and max(map(float, errors)) < 1e-4
