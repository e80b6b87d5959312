"""Three rows 2^30 + 64 elements apart: the last lies past 2^31, and almost no memory is touched."""

import pytest
import torch
import torch.nn.functional as F

import adapter as ad
from tests.support import assert_close, assert_equal, put, quick_on_cpu, randn

APART, WIDTH, DTYPE = 2**30 + 64, 64, torch.bfloat16


def spread(values, device):
    memory = ad.empty(3, APART, dtype=ad.bfloat16, device=device)
    view = memory[:, : values[0].numel()].reshape(values.shape)
    assert view.stride(0) == APART
    return view.copy_(put(values, device))


def turn(x):
    first, second = x.chunk(2, -1)
    return torch.cat([-second, first], -1)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (lambda x, out: ad.ops.add(x, x, out=out), lambda x: 2 * x),
        (lambda x, out: ad.ops.swiglu(x, up=x, out=out), lambda x: F.silu(x) * x),
        (lambda x, out: ad.ops.softmax(x, out=out), lambda x: x.softmax(-1)),
        (lambda x, out: ad.ops.softmax(x, 0, out=out), lambda x: x.softmax(0)),
        (
            lambda x, out: ad.ops.rms_norm(x, [], eps=0, out=out),
            lambda x: F.rms_norm(x, [WIDTH], eps=0),
        ),
        (lambda x, out: out.copy_(x.add_rms_norm(x)[1]), lambda x: 2 * x),
        (
            lambda x, out: ad.ops.rotary_embedding(
                x, None, ad.zeros_like(x[:, :32]), ad.ones_like(x[:, :32]), out=out
            ),
            turn,
        ),
        (
            lambda x, out: ad.ops.embedding(ad.tensor([2, 0, 1], device=x.device), x, out=out),
            lambda x: x[[2, 0, 1]],
        ),
        (
            lambda x, out: out.index_copy_(0, ad.tensor([2, 0, 1], device=x.device), x),
            lambda x: x[[1, 2, 0]],
        ),
        (lambda x, out: ad.ops.matmul(x[:, :3], x, out=out), lambda x: x[:, :3] @ x),
    ],
)
def test_reading_and_writing(device, ours, theirs):
    x = randn(3, WIDTH, dtype=DTYPE)
    out = spread(torch.zeros_like(x), device)
    ours(spread(x, device), out)
    assert_close(out, theirs(x.double()), DTYPE)


def test_argmax_and_linear(device):
    x, rows = randn(3, WIDTH, dtype=DTYPE), randn(2, WIDTH)
    far = spread(x, device)
    assert_equal(far.argmax(1), x.argmax(1))
    assert_equal(far.argmax(0), x.argmax(0))
    assert_close(put(rows, device).linear(far), rows.double() @ x.double().T, torch.float32, 2e-5)
    assert far[2, 5].item() == x[2, 5].item()


def test_batched_matmul(device):
    x = randn(3, 16, 16, dtype=DTYPE)
    far = spread(x, device)
    assert_close(far @ far, x.double() @ x.double(), DTYPE, 1e-5)


@pytest.mark.sim
def test_cublaslt_takes_a_batch_stride_past_2_to_the_31(device):
    x = randn(3, 16, 16, dtype=DTYPE)
    far = spread(x, device)[::2]
    with ad.preferences(library="cublaslt"):
        assert_close(far @ far, x[::2].double() @ x[::2].double(), DTYPE, 1e-5)


@pytest.mark.parametrize("queries", [1, 16])
def test_attention(device, queries):
    x = randn(3, 1, 16, 32, dtype=DTYPE)
    near, far, out = put(x, device), spread(x, device), spread(x[:, :, :queries], device)
    ad.ops.attention(far[:, :, :queries], far, far, out=out)
    assert out.tolist() == ad.ops.attention(near[:, :, :queries], near, near).tolist()


@pytest.mark.parametrize("queries", [1, 16])
def test_paged_attention(device, queries):
    x = randn(3, 1, 16, 32, dtype=DTYPE)
    near, far = put(x, device), spread(x, device)
    q, places = near[:1, :, :queries], [ad.tensor(x, ad.int32, device) for x in ([[2, 0]], [23])]
    expected = ad.ops.paged_attention(q, near, near, *places)
    assert ad.ops.paged_attention(q, far, far, *places).tolist() == expected.tolist()


@quick_on_cpu
def test_an_index_for_each_element(device):
    x, rows = randn(3, WIDTH, dtype=DTYPE), torch.arange(WIDTH)[None] % 3
    far, index = spread(x, device), put(rows, device)
    assert_equal(far.gather(0, index), x.gather(0, rows))
    assert_equal(far[[2, 0], [5, -1]], x[[2, 0], [5, -1]])
    assert_equal(far[far > 0], x[x > 0])
    assert_equal(far.scatter_(0, index, 7.0), x.scatter(0, rows, 7.0))
