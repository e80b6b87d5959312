"""The limits in docs/limits.md, and the inputs on which the fuzzers once found a fault."""

import functools

import numpy as np
import pytest
import torch

import adapter as ad
import interop.ops
from adapter import ops
from tests.fuzz.mutations import Cyclic
from tests.support import put, quick_on_cpu


def fake(*shape):
    return ad.Tensor.fake(ad.FakeTensor(shape))


def nested(depth):
    return functools.reduce(lambda inner, _: [inner], range(depth), 1.0)


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda x: ad.empty([1] * 65), ValueError, "empty: shape has 65 axes; the limit is 64"),
        (lambda x: x[(None,) * 100_000], ValueError, "index: the subscript adds 100000 axes"),
        (lambda x: fake(2**60 + 1), ValueError, "FakeTensor: .* is too large to address"),
        (lambda x: ad.tensor(nested(65)), ValueError, "tensor: data is nested more than 64 deep"),
        (lambda x: ad.tensor(Cyclic()), ValueError, "tensor: data is nested more than 64 deep"),
        (lambda x: x[Cyclic()], ValueError, "index: data is nested more than 64 deep"),
        (lambda x: x.flatten(Cyclic()), ValueError, "flatten: start_dim is nested more than 64"),
        (lambda x: x.sum(np.empty((2**40, 0))), TypeError, "sum: dims is an option, and cannot"),
        (lambda x: ad.tensor([[1], 2]), ValueError, "tensor: data has sequences of unequal"),
        (lambda x: ops.cat([x] * (2**20 + 1)), ValueError, "cat: tensors has 1,048,577 tensors"),
        (lambda x: fake(2**40).split(2), ValueError, "split: sizes 2 would give 549,755,813,888"),
        (lambda x: fake(2**40).chunk(2**21), ValueError, "chunk: num_chunks 2097152 would give"),
        (lambda x: x[:0].chunk(2**62), ValueError, "chunk: .* the limit is 1,048,576"),
        (lambda x: x.resample(10**400, 1), ValueError, "resample: orig_freq must fit int64"),
        (lambda x: x.resample(3, 2, 2**42), MemoryError, "resample: cannot allocate a table"),
        (lambda x: x[None, None].interpolate(2**42), MemoryError, "interpolate: cannot allocate"),
        (lambda x: fake(1, 2**42).rotary_embedding(), MemoryError, "rotary_embedding: cannot"),
        (lambda x: x.rearrange(5), TypeError, "rearrange: formula must be a string; got 5"),
        (lambda x: x.rearrange("(a b) -> a b", a=0), ValueError, "rearrange: sizes {'a': 0}"),
        (lambda x: x.rearrange("(a b) -> a b", a="2"), TypeError, "rearrange: a must be an int"),
        (lambda x: x.cast(ad.DType("mine", 2, 8, 2)), TypeError, "cast: target must be one of"),
        (
            lambda x: x.exponential_(2**63),
            ValueError,
            "exponential_: lambd is .* does not fit int64",
        ),
        (lambda x: ops.contract("i->", x, beta=x), ValueError, "contract: beta is"),
        (lambda x: x.index_put([[0]], 1, np.ones(2)), TypeError, "index_put: accumulate must be"),
        (lambda x: x.rearrange("a"), ValueError, "rearrange: formula must have one '->'; got 'a'"),
        (lambda x: ad.tensordot(x, x, 2**40), ValueError, "tensordot: axes must be a count of"),
        (lambda x: x[None, None].interpolate([[]]), TypeError, "interpolate: sizes must be an int"),
        (
            lambda x: x.repeat_interleave(x.cast(ad.complex64)),
            TypeError,
            "repeat_interleave: repeats",
        ),
        (lambda x: x[int], TypeError, "index: an index must be an int, a slice"),
        (
            lambda x: ad.QTensor(ad.empty(2, dtype=ad.int8), "affine_int8", 2, 2**64),
            ValueError,
            "QTensor: scales is 18446744073709551616, which does not fit int64",
        ),
        (lambda x: x.size(np.ones(2)), TypeError, "size: dim must be an int"),
        (lambda x: x.shape_host("x", 1), TypeError, "shape_host: start must be an int; got 'x'"),
        (
            lambda x: ad.cutensor.BlockSparseTensor.from_dense(x, [[2]], 7),
            TypeError,
            "from_dense: coordinates must hold those of each block; got 7",
        ),
    ],
)
def test_a_refusal(call, kind, message):
    with pytest.raises(kind, match=f"^{message}"):
        call(ad.empty(2))


def test_what_is_just_within_the_limits():
    assert ad.tensor(nested(64)).ndim == ad.empty(())[(None,) * 64].ndim == 64
    assert fake(2**60).nbytes == 2**62


@pytest.mark.parametrize("shape", [(1, 3), (0, 3)])
@pytest.mark.parametrize("stride", [2**62, 2**63 - 1])
def test_a_wild_stride_that_no_step_takes(shape, stride):
    x = ad.from_dlpack(torch.ones(3).as_strided(shape, (stride, 1)))
    assert x.numpy().tolist() == (x @ ad.eye(3)).tolist() == np.ones(shape).tolist()


def test_a_flag_may_be_any_number_that_equals_true():
    assert ad.arange(5.0).reshape(1, 1, 5).max_pool1d(2, ceil_mode=1.0).tolist() == [[[1, 3, 4]]]


def test_a_length_of_true_does_not_spoil_the_shape_for_others():
    assert repr(ad.empty(2, 1234).narrow(0, 0, True).shape) == repr(ad.empty(1, 1234).shape)
    assert ad.zeros(1, 1234).numpy().shape == (1, 1234)


@quick_on_cpu
def test_a_deviation_may_be_a_tensor_of_integers(device):
    x, stddev = ad.zeros(2, device=device), ad.tensor([0, 0], device=device)
    assert x.normal_(3, stddev).tolist() == [3, 3]
    with pytest.raises(ValueError, match="normal_: stddev holds -1"):
        x.normal_(3, stddev - 1).tolist()


def test_thousands_of_pieces_and_operands():
    pieces = ad.arange(2000).split(1)
    assert ops.cat(pieces[::-1]).tolist() == list(range(2000))[::-1]


def test_thousands_of_pieces_are_views_like_pytorchs(device):
    whole = torch.arange(3 * 4500).reshape(3, 4500)
    for shift in (0, 64):  # The second call repeats the plan at another address.
        x, theirs = put(whole, device)[1:, shift : shift + 4001], whole[1:, shift : shift + 4001]
        pieces, expected = x.split(3, 1), theirs.split(3, 1)
        assert [(p.shape, p.stride(), p.data_ptr() - x.data_ptr()) for p in pieces] == [
            (p.shape, p.stride(), p.data_ptr() - theirs.data_ptr()) for p in expected
        ]
        del x
        assert pieces[-1].tolist() == expected[-1].tolist()


def test_thousands_of_pieces_when_fake_traced_captured_or_the_callers():
    x = torch.arange(2001.0)
    assert [p.shape for p in fake(2001).split(1)] == [(1,)] * 2001
    with ad.tracing():
        traced = ops.mul(x, 2).split(1)
    captured = ad.capture(lambda x: (x * 2).split(1))
    callers = [interop.ops.split(2 * x, 1) for _ in range(2)]
    for pieces in (traced, captured(x), captured(x), *callers):
        assert [p.item() for p in pieces] == (2 * x).tolist()
    assert type(callers[1][0]) is torch.Tensor


def test_a_message_does_not_quote_all_of_a_huge_argument():
    with pytest.raises(ValueError, match=r"^einsum: operand 0 .* names 100000 axes$") as caught:
        ops.einsum("i" * 100_000, ad.empty(2))
    assert len(str(caught.value)) < 2100


def test_a_huge_cutensor_cache_is_not_read(tmp_path):
    with open(tmp_path / "cache", "wb") as file:
        file.write(b"adapter-cutensor-plan-cache 1\n")
        file.truncate(2**32 + 1)
    with pytest.raises(ValueError, match="has 4,294,967,297 bytes; the limit is 4,294,967,296"):
        ad.cutensor.load_plan_cache(tmp_path / "cache")
