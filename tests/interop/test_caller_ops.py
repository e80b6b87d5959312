"""`interop.ops` on the host: whose type and memory a result has, and what is written."""

import inspect
import re
import runpy
import threading

import jax
import numpy as np
import pytest
import torch
import torch.nn.functional as F

import adapter as ad
import interop
from interop import ops
from interop.ops import _calls
from interop.ops._signatures import USUAL_CALLS, leaves, written_by
from tests.interop.op_examples import calls_of, copied
from tests.support import ROOT, randn, run_python

LIBRARIES = {
    torch.Tensor: interop.to_torch,
    np.ndarray: interop.to_numpy,
    jax.Array: interop.to_jax,
    ad.Tensor: ad.from_dlpack,
}
X, Y = randn(3, 8), randn(3, 8, seed=1)
# An op of each kind of signature and of result.
QUICK = [
    *("add", "add_", "softmax", "chunk", "transpose", "topk", "allclose", "nonzero", "index_put_"),
    *("rearrange", "qlinear_woq", "causal_conv_update", "uniform_", *USUAL_CALLS),
]


@pytest.fixture
def long_ways(monkeypatch):
    """The ops that have been called without a plan."""
    names, run = [], _calls.run
    monkeypatch.setattr(_calls, "run", lambda name, *rest: names.append(name) or run(name, *rest))
    return names


def assert_same(actual, expected, kind):
    for ours, theirs in zip(leaves(expected), leaves(actual), strict=True):
        if type(ours) is ad.Tensor:
            assert isinstance(theirs, kind)
            np.testing.assert_array_equal(*map(interop.to_numpy, (theirs, ours)), strict=True)
        elif not isinstance(ours, ad.QTensor):
            assert theirs == ours


def outcome(module, name, call):
    ad.manual_seed(0)
    try:
        return getattr(module, name)(*call[0], **call[1]), call
    except (TypeError, ValueError) as error:
        return str(error), None


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=() if name in QUICK else pytest.mark.full)
        for name in ad.ops.__all__
        if name not in ("squeeze_", "unsqueeze_", "qlinear_woq_", "qmatmul_woq_")
    ],
)
def test_an_op_gives_what_it_gives_our_tensors(name):
    assert [*inspect.signature(getattr(ops, name)).parameters] == [
        *inspect.signature(getattr(ad.ops, name)).parameters
    ]
    assert calls_of(name)
    for call in calls_of(name):
        expected = outcome(ad.ops, name, copied(call))
        for kind, convert in LIBRARIES.items():
            if kind is not jax.Array or not (name.endswith("_") or "state" in written_by(name)):
                with jax.enable_x64():
                    assert_same(outcome(ops, name, copied(call, convert)), expected, kind)


@pytest.mark.parametrize("first", LIBRARIES)
@pytest.mark.parametrize("second", LIBRARIES)
def test_the_result_has_the_type_of_the_first(first, second):
    x, y = LIBRARIES[first](X.clone()), LIBRARIES[second](Y.clone())
    for result, expected in [
        (ops.sub(x, y), X - Y),
        (ops.sub(2, x), 2 - X),
        (ops.cat([x, y], 1), torch.cat([X, Y], 1)),
        (ops.index(x, [LIBRARIES[second](torch.tensor([2, 0], dtype=torch.int32))]), X[[2, 0]]),
    ]:
        assert isinstance(result, first) and torch.equal(interop.to_torch(result), expected)


def test_a_named_tuple_of_tensors_is_a_sequence():
    ends = torch.aminmax(X, dim=0)
    assert torch.equal(ops.stack(ends), torch.stack(ends))


def test_the_unusual_calls_of_hand_written_ops():
    ids = torch.arange(3)
    assert ops.pad(ids, [1, 0]).tolist() == [0, 0, 1, 2]
    assert ops.pad(ids, [1, 0], value=0.5).tolist() == [0.5, 0, 1, 2]
    assert torch.equal(ops.cat(X, Y, dim=1), torch.cat([X, Y], 1))
    assert torch.equal(ops.stack([X, Y], dim=-1), torch.stack([X, Y], -1))
    assert torch.equal(ops.contract("ij->ji", X, alpha=2), 2 * X.T)
    assert torch.equal(ops.einsum(X, [0, 1], [1, 0]), X.T)
    with pytest.raises(TypeError, match="cat: only dim may follow"):
        ops.cat([X, Y], 0, dim=0)
    with pytest.raises(ValueError, match="cat: tensors must not be empty"):
        ops.cat([])
    with pytest.raises(TypeError, match="unsqueeze_: x must be a Tensor to change its shape"):
        ops.unsqueeze_(X.numpy(), 0)


def test_usual_calls_have_a_plan(long_ways):
    weight, frozen = torch.nn.Parameter(Y.clone()), torch.nn.Parameter(Y.clone(), False)
    for scope in (torch.no_grad, torch.inference_mode):
        with scope():
            torch.testing.assert_close(ops.linear(X, weight), X @ Y.T)
    torch.testing.assert_close(ops.linear(X, frozen), X @ Y.T)
    ops.cat([X, Y], 1), ops.stack((X, Y), dim=1), ops.pad(X, [1, 1]), ops.constant_pad(X, [1, 1], 0)
    ops.meshgrid([X[0], Y[0]]), ops.expand_as(X[0], Y), ops.reshape_as(X, Y.T)
    ops.einsum("ij,ij", X, Y), ops.contract("ij,ij", X, Y), ops.add(X.numpy(), Y)
    assert long_ways == []
    ops.nonzero(X)
    assert long_ways == ["nonzero"]


def test_a_plan_serves_no_tensor_that_only_looks_alike():
    z = torch.complex(X, Y)
    for plain, lazy in [(z, z.conj()), (z.imag, z.conj().imag)]:
        ops.add(plain, 1)
        assert torch.equal(ops.add(lazy, 1), lazy + 1)
    x = X.clone()
    ops.add(x, 1)
    with pytest.raises(RuntimeError, match="add: an argument requires a gradient"):
        ops.add(x.requires_grad_(), 1)
    x.detach_().untyped_storage().resize_(8)
    with pytest.raises(BufferError, match=r"add: .* released or shrunk"):
        ops.add(x, 1)
    masked = np.ma.array(X.numpy(), mask=X.numpy() > 0)
    ops.add(masked.data, 1)
    with pytest.raises(BufferError, match="mask would be lost"):
        ops.add(masked, 1)


@pytest.mark.parametrize("call", [ops.neg, lambda x: ops.pad(x, [1, 1], value=2)])
def test_a_result_is_pytorchs_own_memory(call):
    result = call(X)
    expected = result.clone()
    assert torch.equal(result.resize_(100, *result.shape)[0], expected)  # An import cannot grow.


def test_a_view_shares_memory_and_the_version():
    x = X.clone()
    ops.transpose(ops.narrow(x, 1, 2, 3), 0, 1).zero_()
    assert x._version == 1 and torch.equal(x, X.index_fill(1, torch.arange(2, 5), 0))
    array = X.numpy().copy()
    ops.select(array, 0, 1)[:] = 0
    assert not array[1].any() and array[0].all()


@pytest.mark.parametrize(
    "write",
    [
        lambda x: ops.add_(x, 1.0),
        lambda x: ops.neg(X, out=x),
        lambda x: ops.neg(X.numpy(), out=x),
        lambda x: ops.neg(ad.from_dlpack(X), out=x),
        lambda x: ops.neg(interop.to_jax(X), out=x),
        lambda x: ops.index_put_(x, [torch.tensor([0])], 1.0),
    ],
)
def test_autograd_notices_a_write(write):
    x = Y.clone()
    loss = (x * X.clone().requires_grad_()).sum()
    assert write(x) is x and not torch.equal(x, Y)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_operands_that_overlap_are_read_before_they_are_written():
    for x in (torch.arange(64.0), np.arange(64, dtype=np.float32)):
        ops.add_(x[1:], x[:-1])
        assert x.tolist() == [0, *range(1, 127, 2)]


def test_a_jax_array_is_never_written():
    x = jax.numpy.array(X.numpy())
    for write in (lambda: ops.add_(x, 1.0), lambda: ops.neg(Y, out=x), lambda: ops.uniform_(x)):
        with pytest.raises(ValueError, match="is read-only"):
            write()
    for other in (Y[0], Y[0].numpy()):
        ops.meshgrid([other, x[0]])[1][0, 0] = 9  # It would be a view of x.
    assert np.array_equal(x, X)
    source = X[0].numpy().copy()
    _, grid = ops.meshgrid([x[0, :1], source])
    source[:] = 0
    assert np.array_equal(grid[0], X[0])


def test_errors_name_the_op_and_the_argument():
    with pytest.raises(ValueError, match=r"linear: x has shape \(3, 8\) and weight has shape"):
        ops.linear(X, Y.T)
    with pytest.raises(TypeError, match=r"add: other must be a tensor or a number; got 'one'"):
        ops.add(X, "one")
    with pytest.raises(IndexError, match="embedding: ids holds 3"):
        ops.embedding(torch.tensor([3]), X)
    with pytest.raises(AttributeError, match="no attribute 'nothing'"):
        ops.nothing  # noqa: B018


def test_our_scopes_do_not_defer_a_callers_op():
    with ad.tracing():
        assert torch.equal(ops.add(X, Y), X + Y)
    with pytest.raises(RuntimeError, match="add: cannot be captured"):
        ad.capture(lambda x: ops.add(X, x))(ad.from_dlpack(Y))


def test_threads_with_and_without_a_plan():
    right = []

    def work(seed):
        x = randn(2, seed + 1)
        for _ in range(50):
            right.append(
                torch.equal(ops.pad(ops.neg(x), [1, 0], value=2), F.pad(-x, [1, 0], value=2))
            )

    threads = [threading.Thread(target=work, args=[seed]) for seed in range(4)]
    [thread.start() for thread in threads], [thread.join() for thread in threads]
    assert right == [True] * 200


def test_a_library_is_loaded_by_its_user_and_eager_calls_register_nothing():
    script = """
import sys, numpy, interop
interop.ops.neg(numpy.ones(2, "f"))
print({"torch", "jax", "cupy"} & sys.modules.keys())
import torch
with torch.no_grad():
    interop.ops.softmax(torch.nn.Parameter(torch.ones(2)))
print({"torch._dynamo", "interop.ops._torch_library"} & sys.modules.keys())
"""
    assert run_python("-c", script).stdout == "set()\nset()\n"


def test_the_example(capsys):
    runpy.run_path(str(ROOT / "examples/any_array.py"), run_name="__main__")
    printed = capsys.readouterr().out
    assert re.findall(r"^\w+", printed, re.MULTILINE) == ["array", "tensor", "array"]
    expected = [3 / 12.5**0.5, 40 / 12.5**0.5, 3, 40, 1 / (1 + np.e), np.e / (1 + np.e)]
    np.testing.assert_allclose([*map(float, re.findall(r"\d+\.\d*", printed))], expected, 1e-5)
