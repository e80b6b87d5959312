"""What each rank runs. All ranks draw the same data, so each can work out the whole result."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import adapter as ad
from interop import distributed
from tests.support import assert_close, assert_equal, get, put, randn

SCENARIOS = {}
# Shares of 7: uneven, and empty on the first rank or within.
SHARES = {1: [[7]], 2: [[0, 7], [5, 2]], 4: [[0, 4, 1, 2], [3, 0, 0, 4]]}


def scenario(function):
    SCENARIOS[function.__name__] = function
    return function


def of_each_rank(world, *shape, dtype=torch.float32):
    return torch.stack([(4 * randn(*shape, seed=rank)).to(dtype) for rank in range(world.size)])


def slicers(world, device):
    """For each way of sharing 7 among the ranks, a function that gives this rank its slice."""
    for shares in SHARES[world.size]:
        start, length = sum(shares[: world.rank]), shares[world.rank]
        yield lambda x, dim, part=(start, length): put(x, device).narrow(dim, *part)


@scenario
def sums_in_place(world, device):
    for dtype in (torch.float32, torch.bfloat16, torch.int16, torch.complex64):
        for shape, layout in [((3, 5), "dense"), ((3, 5), "transposed"), ((), "dense")]:
            parts = of_each_rank(world, *shape, dtype=dtype)
            x = put(parts[world.rank], device, layout if world.rank else "dense")
            address = x.data_ptr()
            assert world.all_reduce(x) is x and x.data_ptr() == address
            # A 16-bit sum is rounded once.
            exact = parts.to(torch.complex128 if dtype.is_complex else torch.float64).sum(0)
            noise = 2e-6 if dtype in (torch.float32, torch.complex64) else 0
            torch.testing.assert_close(get(x), exact.to(dtype), rtol=noise, atol=noise)
    assert world.all_reduce(ad.empty(0, 3, device=device)).shape == (0, 3)


@scenario
def other_reductions_keep_nan(world, device):
    parts = of_each_rank(world, 3, 5)
    for rank in range(world.size):
        parts[rank, 0, rank] = torch.nan
    for op, oracle in {"max": torch.amax, "min": torch.amin, "mean": torch.mean}.items():
        whole, x = oracle(parts.double(), 0), put(parts[world.rank], device)
        for dim in (0, 1):  # Four ranks leave one of them no row.
            own = whole.tensor_split(world.size, dim)[world.rank]
            assert_close(world.reduce_scatter(x, op, dim), own, torch.float32)
        assert_equal(x, parts[world.rank])
        assert_close(world.all_reduce(x, op), whole, torch.float32)


@scenario
def broadcasts(world, device):
    last = world.size - 1
    for dtype, layout in [(torch.float8_e4m3fn, "dense"), (torch.float32, "transposed")]:
        parts = of_each_rank(world, 3, 5, dtype=dtype)
        x = put(parts[world.rank], device, layout)
        assert world.broadcast(x, last) is x
        assert torch.equal(get(x).float(), parts[last].float())
    array = np.full(3, world.rank, np.uint16)
    array.flags.writeable = world.rank != last
    world.broadcast(array, last)
    assert array.tolist() == [last] * 3


@scenario
def gathers(world, device):
    for part in slicers(world, device):
        for dim, shape in [(0, (7, 3)), (-1, (2, 7)), (1, (1, 7, 2)), (1, (0, 7))]:
            assert_equal(world.all_gather(part(randn(*shape), dim), dim), randn(*shape))
    for length in (0, 1, 8):
        whole = randn(length, 3)
        own = world.shard(put(whole, device))
        assert_equal(own, whole.tensor_split(world.size)[world.rank])
        assert_equal(world.all_gather(own), whole)


@scenario
def sends_all_to_all(world, device):
    ranks = range(world.size)
    counts = [[(2 * source + target) % 3 * source for target in ranks] for source in ranks]
    rows = [randn(sum(counts[source]), 3, seed=source) for source in ranks]
    arrived, received = world.all_to_all(put(rows[world.rank], device), counts[world.rank])
    assert received == [sent[world.rank] for sent in counts]
    assert_equal(arrived, torch.cat([rows[i].split(counts[i])[world.rank] for i in ranks]))
    parts = of_each_rank(world, 3)
    arrived, _ = world.all_to_all(put(parts[world.rank], device))
    assert_equal(arrived, parts.tensor_split(world.size, 1)[world.rank].flatten())


@scenario
def copies_nothing(world, device):
    x = put(randn(8, 3), device)
    for call in (world.all_reduce, world.broadcast, world.all_gather, world.all_to_all):
        assert not ad.explain(call, x).steps
    assert ad.explain(world.all_reduce, x.T).copies


@scenario
def parallel_linear(world, device):
    for dtype in (torch.float32, torch.bfloat16):
        x, weight, bias, residual = (
            randn(*shape, dtype=dtype) for shape in [(2, 3, 7), (7, 7), (7,), (3, 7)]
        )
        product = F.linear(x.double(), weight.double(), bias.double()) + residual.double()
        whole = [put(each, device) for each in (x, bias, residual)]
        for part in slicers(world, device):
            y = world.column_parallel_linear(
                whole[0], part(weight, 0), part(bias, 0), residual=part(residual, 1)
            )
            assert_close(y, product, dtype)
            y = world.row_parallel_linear(
                part(x, 2), part(weight, 1), whole[1], residual=whole[2], activation="silu"
            )
            assert_close(y, F.silu(product), dtype)


@scenario
def gated_layers(world, device):
    x, gate, up, down = randn(3, 4), randn(7, 4), randn(7, 4, seed=1), randn(4, 7) / 4
    hidden = F.silu(F.linear(x.double(), gate.double())) * F.linear(x.double(), up.double())
    first, second = F.linear(hidden, down.double()).chunk(2, -1)
    for part in slicers(world, device):
        both = ad.ops.cat([part(gate, 0), part(up, 0)])
        own = world.column_parallel_linear(put(x, device), both, activation="swiglu", gather=False)
        y = world.row_parallel_linear(own, part(down, 1), activation="reglu")
        assert_close(y, first.relu() * second, torch.float32, noise=1e-5)


@scenario
def contractions(world, device):
    cases = [
        ("ik,kj->ij", [(3, 7), (7, 2)], torch.bfloat16),
        ("ik,kj,jl->il", [(3, 7), (7, 2), (2, 4)], torch.float32),
        ("...j,kj->...k", [(2, 3), (7, 3)], torch.float32),
        ("kk", [(7, 7)], torch.float32),
    ]
    for equation, shapes, dtype in cases:
        operands = [randn(*shape, dtype=dtype) for shape in shapes]
        expected = torch.einsum(equation, *[x.double() for x in operands])
        for part in slicers(world, device):
            own = []
            for x, term in zip(operands, equation.partition("->")[0].split(","), strict=True):
                x = x.clone()
                for dim in [dim for dim, label in enumerate(term) if label == "k"]:
                    x = get(part(x, dim))
                own.append(put(x, device))
            assert_close(world.einsum(equation, *own, label="k"), expected, dtype, noise=1e-5)
            if equation.endswith("k") and "->" in equation:
                y = world.einsum(equation, *own, label="k", gather=False)
                assert_close(y, get(part(expected, 1)), dtype)


def experts_formula(x, ids, weights, fc1, fc2, fc2_bias):
    gate, up = torch.einsum("tkih,th->tki", fc1[ids].double(), x.double()).chunk(2, -1)
    results = torch.einsum("tkhi,tki->tkh", fc2[ids].double(), F.silu(gate) * up) + fc2_bias[ids]
    return (results * torch.where(ids < 0, 0, weights)[..., None]).sum(1)


@scenario
def experts(world, device):
    x, logits, shared = randn(7, 8), randn(7, 7), randn(7, 8, seed=1)
    layer = randn(7, 8, 8) / 3, randn(7, 8, 4) / 2, randn(7, 8, seed=2)
    weights, ids = logits.double().softmax(-1).topk(3)
    mixed = experts_formula(x, ids, weights, *layer) + shared
    ids[1], ids[2, 0], ids[4, 1] = -1, -1, ids[4, 0]
    routed = experts_formula(x, ids, weights, *layer)
    # Some ranks have tokens and no experts, and others the reverse.
    ways = [*slicers(world, device)]
    for tokens, held in zip(ways, ways[::-1], strict=True):
        fc1, fc2, bias = (held(each, 0) for each in layer)
        options = {"fc2_bias": bias, "renormalize": False, "shared_output": tokens(shared, 0)}
        y = world.moe(tokens(x, 0), tokens(logits, 0), fc1, fc2, 3, **options)
        assert_close(y, get(tokens(mixed, 0)), torch.float32, noise=1e-5)
        chosen = (tokens(each[None], 1) for each in (x, ids, weights.float()))
        y = world.routed_experts(*chosen, fc1, fc2, fc2_bias=bias)
        assert_close(y, get(tokens(routed[None], 1)), torch.float32, noise=1e-5)


@scenario
def a_rank_that_fails_midway_sends_no_more(world, device):
    group = distributed.Group(check=False)
    huge = ad.zeros(1, device=device).expand(1 << 55)
    with pytest.raises(MemoryError):
        group.reduce_scatter(huge)
    with pytest.raises(RuntimeError, match="an earlier reduce_scatter failed"):
        group.all_reduce(ad.zeros(1, device=device))


@scenario
def follows_streams_and_tracing(world, device):
    stream, total = ad.Stream.create(device), world.size * (world.size + 1) / 2
    for scope in (lambda: ad.placement(stream), ad.tracing):
        with scope():
            x = ad.ones(5, device=device) * float(world.rank + 1)
            before = x * 2.0
            gathered = world.all_gather(world.all_reduce(x) * 2.0)
        assert before.tolist() == [2 * (world.rank + 1)] * 5
        assert gathered.tolist() == [2 * total] * 5 * world.size


@scenario
def subgroups_count_their_own_ranks(world, device):
    members = [*range(world.size // 2, world.size)]
    process_group = torch.distributed.new_group(members)
    if world.rank not in members:
        with pytest.raises(ValueError, match="no member"):
            distributed.Group(process_group)
        return
    group = distributed.Group(process_group, check=False)
    assert (group.rank, group.size) == (members.index(world.rank), len(members))
    x = put(torch.tensor([world.rank]), device)
    assert group.all_gather(x).tolist() == members
    assert group.broadcast(x, 0).tolist() == members[:1]
    group.close()
    with pytest.raises(RuntimeError, match="all_reduce: the group has been closed"):
        group.all_reduce(x)


@scenario
def one_rank_s_mistake_raises_on_all(world, device):
    is_odd, last = world.rank == world.size - 1, world.size - 1
    x, cube = put(randn(4, 4), device), put(randn(1, 4, 4), device)
    ids, weights = put(torch.tensor([[99 * is_odd]] * 4), device), x[:, :1]

    def odd(theirs, usual):
        return theirs if is_odd else usual

    reduce, gather, einsum = world.all_reduce, world.all_gather, world.einsum
    by_rows, by_columns = world.row_parallel_linear, world.column_parallel_linear
    integers = ad.empty(4, 4, dtype=ad.int32, device=device)
    faults = [
        (IndexError, "dim is 2", lambda: gather(x, odd(2, 0))),
        (TypeError, "x must be a tensor", lambda: reduce(odd(None, x))),
        (ValueError, "cannot be written", lambda: reduce(odd(x[0].expand(4, 4), x))),
        (ValueError, "op must be", lambda: reduce(x, odd("xor", "sum"))),
        (TypeError, "int32, which has no 'mean'", lambda: reduce(odd(integers, x), "mean")),
        (ValueError, "src must be", lambda: world.broadcast(x, odd(world.size, 0))),
        (ValueError, "counts must share", lambda: world.all_to_all(x, odd([1], None))),
        (ValueError, "last axes", lambda: by_rows(x, odd(x[:, :3], x))),
        (ValueError, "last axes", lambda: by_columns(x, odd(x[:, :3], x))),
        (ValueError, "cannot broadcast", lambda: einsum("ik,k", x, x[0, : odd(1, 4)], label="k")),
        (ValueError, "label must be", lambda: einsum("ik", x, label=odd("j", "k"))),
        (IndexError, "holds 99", lambda: world.routed_experts(x, ids, weights, cube, cube)),
        (TypeError, "no argument 'top'", lambda: world.moe(x, x, cube, cube, 1, top=2)),
        (ValueError, "fc1_experts", lambda: world.routed_experts(x, ids * 0, weights, x, cube)),
    ]
    disagreements = [
        (r"x, which is float32\[4, 4\] .*\[2, 8\]", lambda: reduce(x.reshape(odd(2, 4), -1))),
        ("x, .* and int32", lambda: world.broadcast(odd(integers, x))),
        (r"x, .*\[\*, 4\]", lambda: gather(x[:, : odd(3, 4)])),
        ("op, ", lambda: reduce(x, odd("max", "sum"))),
        ("src, ", lambda: world.broadcast(x, world.rank)),
        ("the call", lambda: odd(gather, reduce)(x)),
        ("bias, which is None", lambda: by_rows(x, x, odd(x[0], None))),
        ("activation", lambda: by_columns(x, x, activation=odd("relu", None))),
        ("equation", lambda: einsum(odd("ik,kj->ji", "ik,kj->ij"), x, x, label="k")),
        ("activation", lambda: world.moe(x, x, cube, cube, 1, activation=odd("gelu", "relu"))),
    ]
    for kind, message, call in faults:
        with pytest.raises(kind, match=message):
            call()
    for message, call in disagreements if last else ():
        with pytest.raises(ValueError, match=f"the ranks disagree on {message}.* rank"):
            call()
    assert_equal(x, randn(4, 4))
    assert world.all_gather(put(torch.tensor([world.rank]), device)).tolist() == [*range(last + 1)]
