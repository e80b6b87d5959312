"""Traced work gives what eager work gives, which the op tests hold against PyTorch."""

import gc
import random
import weakref

import numpy as np
import pytest
import torch

import adapter as ad
from adapter import ops
from adapter._core.recipe import Recipe
from adapter._core.scopes import detours
from tests.support import LAYOUTS, assert_close, assert_equal, get, numpy_import, put, randn


def launched(function, *args):
    return [step.op for step in ad.explain(function, *args).steps]


def chain(a, b, c):
    return ((a * b + c).sigmoid() * a - b).relu()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_chain_is_one_kernel_with_eagers_bits(device, dtype):
    values = [randn(5, 37, dtype=dtype, seed=seed) for seed in range(3)]
    inputs = [put(x, device) for x in values]

    def record():
        with ad.tracing():
            return chain(*inputs)

    recorded = ad.explain(record)
    assert recorded.steps == ()
    assert launched(ad.eval, recorded.result) == ["mul+add+sigmoid+mul+sub+relu"]
    assert launched(ad.eval, recorded.result) == []
    assert_equal(recorded.result, get(chain(*inputs)))
    torch.testing.assert_close(get(recorded.result), chain(*values))


def test_each_stage_rounds_and_wraps_as_its_own_dtype(device):
    def work(x, n):
        wrapped = (n * 100 + 7) // 3
        return ops.where(x * x > 0.3, x.to(ad.float16) / 3, wrapped).to(ad.float64) + 1e-9

    x, n = put(randn(50), device), put(torch.arange(-25, 25).to(torch.int8), device)
    with ad.tracing():
        y = work(x, n)
    assert len(launched(ad.eval, y)) == 1
    assert_equal(y, get(work(x, n)))


def test_unused_results_are_dropped_and_wanted_ones_kept(device):
    x = ad.ones(4, device=device)
    with ad.tracing():
        unused, shared = x.softmax(), x + 1
        first, second = shared * 2, shared * 3
    assert launched(ad.eval, first, second) == ["add", "mul", "mul"]
    assert (first.tolist(), second.tolist(), shared.tolist()) == ([4] * 4, [6] * 4, [2] * 4)
    del unused
    assert not detours


def test_an_intermediate_that_was_fused_away_can_still_be_read(device):
    x = ad.ones(2, device=device)
    with ad.tracing():
        middle = x + 1
        end = middle * 3
    assert launched(end.schedule) == ["add+mul"]
    x.zero_()
    assert (middle.tolist(), end.tolist()) == ([2, 2], [6, 6])


def test_other_ops_cut_a_chain_and_return_several_results(device):
    def work(x, weight):
        y, total = (x * 2 + 1).add_rms_norm(x)
        return (y.linear(weight) - 1).tanh() + total[:, :3]

    x, weight = put(randn(4, 8), device), put(randn(3, 8), device)
    with ad.tracing():
        y = work(x, weight)
    assert launched(ad.eval, y) == ["mul+add", "add_rms_norm", "linear", "sub+tanh+add"]
    assert_equal(y, get(work(x, weight)))


@pytest.mark.parametrize(
    ("view", "fuses"),
    [
        (lambda x: x.T, True),
        (lambda x: x[1:, ::-2], True),
        (lambda x: x[2], True),
        (lambda x: x[:, None].expand(4, 3, 6), True),
        (lambda x: x.reshape(4, 2, 3).permute(2, 0, 1), True),
        (lambda x: x[:, :3] * x[:, 3:], True),
        (lambda x: x.T.contiguous(), True),
        (lambda x: x.flatten()[3:20], False),
    ],
)
def test_chains_fuse_through_views(device, view, fuses):
    x, row = put(randn(4, 6), device), put(randn(6), device)
    with ad.tracing():
        y = view(x + row) * 2
    assert (len(launched(ad.eval, y)) == 1) == fuses
    expected = view(x + row) * 2
    assert y.stride() == expected.stride()
    assert_equal(y, get(expected))


def test_views_of_a_traced_result_share_its_memory(device):
    with ad.tracing():
        base = ad.arange(6, device=device) + 1
        tail, copied = base[2:], ad.Tensor(base)
    late = base.reshape(2, 3)
    tail.mul_(10)
    assert tail.data_ptr() == base.data_ptr() + 16
    assert late.tolist() == [[1, 2, 30], [40, 50, 60]]
    assert copied.tolist() == [1, 2, 3, 4, 5, 6]


@pytest.mark.parametrize(
    "write",
    [
        lambda x: x.add_(5),
        lambda x: ops.mul(x, 6, out=x),
        lambda x: x[1:].fill_(6),
        lambda x: x.copy_(ad.full(2, 6.0)),
    ],
)
def test_a_write_is_never_dropped_and_earlier_reads_precede_it(device, write):
    x = ad.ones(2, device=device)
    with ad.tracing():
        before = x * 2
        write(x)
        after = x * 2
    assert (x[1].item(), after[1].item(), before[1].item()) == (6, 12, 2)


def test_a_write_through_a_second_import_is_seen_as_a_write():
    array = np.ones(4, np.float32)
    with ad.tracing():
        before = ops.mul(array, 2)
        ops.add_(array[2:], 5)
    assert before.tolist() == [2] * 4


def test_imported_memory_is_read_at_eval_and_an_export_runs_pending_work():
    array, own = np.ones(2, np.float32), ad.ones(2)
    with ad.tracing():
        late, early = ops.mul(array, 2), own * 2
        array[:] = 5
        numpy_import(own)[:] = 5
        assert np.from_dlpack(own + 1).tolist() == [6, 6]
    ad.eval(late)
    array[:] = 9
    assert (late.tolist(), early.tolist()) == ([10, 10], [2, 2])


@pytest.mark.parametrize("read", ["item", "tolist", "numpy", "bytes"])
def test_reads_raise_inside_tracing(read):
    x = ad.ones(1)
    with ad.tracing(), pytest.raises(RuntimeError, match=f"{read}: .*inside tracing"):
        getattr(x + 1, read)()


def test_bad_arguments_raise_at_once_and_bad_data_at_eval(device):
    table, ids = ad.ones(2, 2, device=device), ad.tensor([7], device=device)
    with ad.tracing():
        with pytest.raises(ValueError, match="add: other has shape"):
            table + ad.ones(3, device=device)
        with pytest.raises(ValueError, match="does not fit"):
            ids + 2**70
        rows = ops.embedding(ids, table)
        assert "2" in repr(rows)
    with pytest.raises(IndexError, match="embedding: ids holds 7"):
        ad.eval(rows)
    with pytest.raises(TypeError, match="eval: argument 0 must be a Tensor"):
        ad.eval([rows])


def test_a_very_long_chain_runs_in_pieces_and_frees_its_inputs():
    array = np.zeros(3, np.int64)
    x, source = ad.from_numpy(array), weakref.ref(array)
    with ad.tracing():
        for _ in range(5000):
            x = x + 1
    del array
    assert 1 < len(launched(ad.eval, x)) < 200
    gc.collect()
    assert x.tolist() == [5000] * 3 and source() is None


def test_numbers_are_arguments_of_the_fused_kernel():
    from adapter._backends.cpu import compiler

    def run(number):
        with ad.tracing():
            y = ad.ones(2) * number + number
        return y.tolist(), len(compiler._addresses)

    (_, kernels), (values, later) = run(2.0), run(3.5)
    assert values == [7, 7] and later == kernels


def test_work_outlives_a_stream_that_is_released_as_it_starts(device, monkeypatch):
    stream = ad.Stream.create(device)
    with ad.placement(stream), ad.tracing():
        y = ad.ones(2) + 1
    run = Recipe.run

    def release_first(*arguments):
        monkeypatch.undo()
        stream.release()
        return run(*arguments)

    monkeypatch.setattr(Recipe, "run", release_first)
    assert y.tolist() == [2, 2] and "released" in repr(stream)


def test_tracing_is_per_thread():
    from concurrent.futures import ThreadPoolExecutor

    with ad.tracing(), ThreadPoolExecutor(1) as other:
        assert other.submit(lambda: (ad.ones(1) + 1).item()).result() == 2


UNARY = [ops.neg, ops.abs, ops.relu, lambda x: x * 0.5, lambda x: x.softmax()]
BINARY = [ops.add, ops.mul, ops.maximum, ops.sub]
VIEWS = [
    lambda x: x.T,
    lambda x: x[::-1],
    lambda x: x[:, 1:2].expand(4, 4),
    lambda x: x.reshape(2, 8).T.reshape(4, 4),
    lambda x: x.reshape(2, 2, 2, 2).permute(1, 0, 3, 2).reshape(4, 4),
    lambda x: x.to(ad.bfloat16),
]


def random_program(seed, device):
    pick = random.Random(seed)
    tensors = [put(randn(4, 4, seed=n), device, pick.choice(LAYOUTS)) for n in range(2)]
    for _ in range(12):
        x, y, kind = pick.choice(tensors[-3:]), pick.choice(tensors), pick.random()
        if kind < 0.1:
            if 0 not in x.stride():
                x.add_(y)
        elif kind < 0.4:
            tensors.append(pick.choice(VIEWS)(x))
        else:
            tensors.append(pick.choice(UNARY)(x) if kind < 0.6 else pick.choice(BINARY)(x, y))
    return [tensors[-1], *pick.sample(tensors, 2)]


def test_random_programs_equal_their_eager_runs(device):
    for seed in range(25 if device == "cpu" else 2):
        with ad.tracing():
            traced = random_program(seed, device)
        for actual, expected in zip(traced, random_program(seed, device), strict=True):
            assert_equal(actual, get(expected))


def test_a_costly_broadcast_operand_is_computed_once():
    big, row = put(randn(600, 128), "cpu"), put(randn(128), "cpu")
    with ad.tracing():
        y = big * row.exp() + (row + 1)
    assert launched(ad.eval, y) == ["exp", "mul+add+add"]
    expected = randn(600, 128).double() * randn(128).double().exp() + randn(128).double() + 1
    assert_close(y, expected, torch.float32, 1e-5)
