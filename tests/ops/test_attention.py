import math
import random

import pytest
import torch

import adapter as ad
from tests.support import FLOATS, LAYOUTS, RELATIVE, assert_close, get, put, randn


def reference(
    q, k, v, mask=None, causal=False, scale=None, window=None, softcap=None, kv_lengths=None
):
    """The result, and the weighted mean of |v|, by the formula in float64."""
    q, k, v = (
        q.double(),
        *(x.double().repeat_interleave(q.shape[1] // k.shape[1], 1) for x in (k, v)),
    )
    scores = q @ k.mT * (q.shape[-1] ** -0.5 if scale is None else scale)
    if softcap:
        scores = softcap * torch.tanh(scores / softcap)
    if mask is not None:
        scores = scores.masked_fill(~mask, -math.inf) if mask.dtype is torch.bool else scores + mask
    key = torch.arange(k.shape[2])
    live = (torch.tensor(k.shape[2]) if kv_lengths is None else kv_lengths).reshape(-1, 1, 1, 1)
    own = live - q.shape[2] + torch.arange(q.shape[2])[:, None]
    seen = (
        (key < live)
        & ((key <= own) | (not causal and not window))
        & (key > own - (window or 2**40))
    )
    scores = scores.masked_fill(~seen, -math.inf)
    weights = scores.softmax(-1).masked_fill((scores == -math.inf).all(-1, keepdim=True), 0)
    v = v.masked_fill(key[:, None] >= live, 0)
    return weights @ v, weights @ v.abs()


def check(device, q, k, v, layout="dense", **options):
    placed = {
        name: put(x, device, layout) if torch.is_tensor(x) else x for name, x in options.items()
    }
    ours = ad.ops.attention(*(put(x, device, layout) for x in (q, k, v)), **placed)
    compare(ours, q, k, v, **options)


def compare(ours, q, k, v, **options):
    expected, spread = reference(q, k, v, **options)
    # A prompt's weights reach the tensor cores in the inputs' dtype, as in every flash attention.
    rounds_weights = ours.device.type != "cpu" and q.shape[2] > 8
    weight_error = 4e-6 + (RELATIVE[q.dtype] if rounds_weights else 0)
    actual = get(ours)
    assert (actual.dtype, actual.shape) == (q.dtype, expected.shape)
    allowed = RELATIVE[q.dtype] * expected.abs() + weight_error * spread + 3e-8 * (spread > 0)
    assert ((actual - expected).abs() <= allowed).all(), (actual - expected).abs().max()


def operands(dtype, batch, heads, key_heads, queries, keys, head_size, value_size=None):
    return (
        randn(batch, heads, queries, head_size, dtype=dtype),
        randn(batch, key_heads, keys, head_size, dtype=dtype, seed=1),
        randn(batch, key_heads, keys, value_size or head_size, dtype=dtype, seed=2),
    )


def test_the_reference_is_pytorchs():
    q, k, v = operands(torch.float64, 2, 4, 2, 7, 7, 8)
    expected = torch.nn.functional.scaled_dot_product_attention(
        q, k, v, is_causal=True, enable_gqa=True
    )
    torch.testing.assert_close(reference(q, k, v, causal=True)[0], expected)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("queries", "keys"), [(1, 1), (1, 300), (3, 700), (70, 70), (20, 210), (30, 9)]
)
def test_causal_with_grouped_heads(device, dtype, queries, keys):
    check(device, *operands(dtype, 1, 6, 2, queries, keys, 64), causal=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("queries", [3, 70])
def test_a_window_wider_than_a_tile_of_keys(device, dtype, queries):
    check(device, *operands(dtype, 1, 2, 2, queries, 400, 64), window=200)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("queries", [1, 17])
@pytest.mark.parametrize(
    ("head_size", "value_size"), [(1, 3), (20, 80), (128, 128), (192, 128), (256, 256), (576, 512)]
)
def test_head_sizes(device, dtype, queries, head_size, value_size):
    check(device, *operands(dtype, 1, 2, 2, queries, 40, head_size, value_size))


@pytest.mark.parametrize("queries", [2, 19])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout(device, queries, layout):
    mask = randn(queries, 33) > -0.5
    check(device, *operands(torch.float16, 2, 2, 1, queries, 33, 16), layout, mask=mask)


@pytest.mark.parametrize("seed", range(24))
def test_random_options(device, seed):
    pick = random.Random(seed)
    queries, keys = pick.choice([1, 2, 12, 66]), pick.choice([5, 64, 131, 290])
    q, k, v = operands(pick.choice(FLOATS[::2]), 2, 2, pick.choice([1, 2]), queries, keys, 32)
    options = {
        "causal": True,
        "window": pick.choice([1, 7, 100]),
        "scale": pick.choice([0.05, -0.2]),
        "softcap": 1.5,
        "mask": pick.choice([randn(2, 1, queries, keys) > 0, randn(2, queries, keys)]),
        "kv_lengths": torch.tensor([pick.randint(0, keys), keys]),
    }
    check(device, q, k, v, **{name: x for name, x in options.items() if pick.random() < 0.45})


@pytest.mark.parametrize("queries", [1, 10])
def test_dead_keys_are_never_used(device, queries):
    q, k, v = operands(torch.bfloat16, 3, 2, 1, queries, 400, 32)
    lengths = torch.tensor([0, 13, 399], dtype=torch.int32)
    for sequence, length in enumerate(lengths):
        k[sequence, :, length:] = v[sequence, :, length:] = math.nan
    check(device, q, k, v, causal=True, kv_lengths=lengths)


@pytest.mark.parametrize("queries", [2, 10])
def test_fully_masked_rows_give_zeros_but_nan_is_kept(device, queries):
    q, k, v = operands(torch.float32, 1, 1, 1, queries, 300, 8)
    mask = torch.zeros(queries, 300)
    mask[0], q[0, 0, 1, 0] = -math.inf, math.nan
    ours = get(ad.ops.attention(*(put(x, device) for x in (q, k, v, mask))))[0, 0]
    assert (ours[0] == 0).all() and ours[1].isnan().all() and ours[2:].isfinite().all()


@pytest.mark.parametrize("queries", [2, 10])
def test_the_lowest_float_as_a_mask_gives_the_mean_as_in_pytorch(device, queries):
    q, k, v = operands(torch.float32, 1, 1, 1, queries, 12, 8)
    mask = torch.full((queries, 12), torch.finfo(torch.float32).min)
    ours = ad.ops.attention(*(put(x, device) for x in (q, k, v, mask)))
    assert_close(ours, v.double().mean(2, keepdim=True).expand(q.shape), torch.float32)


@pytest.mark.parametrize(("batch", "queries", "keys"), [(0, 2, 2), (1, 0, 2), (1, 2, 0)])
def test_empty(device, batch, queries, keys):
    q, k, v = operands(torch.float32, batch, 2, 2, queries, keys, 4)
    ours = ad.ops.attention(*(put(x, device) for x in (q, k, v)))
    assert torch.equal(get(ours), torch.zeros_like(q))


@pytest.mark.parametrize("queries", [1, 10])
@pytest.mark.parametrize("length", [-1, 6])
def test_a_bad_length_is_an_index_error(device, queries, length):
    q, k, v = (put(x, device) for x in operands(torch.float32, 1, 1, 1, queries, 5, 8))
    with pytest.raises(
        IndexError, match=f"attention: kv_lengths holds {length}, outside .* 0 to 5"
    ):
        ad.ops.attention(q, k, v, kv_lengths=ad.tensor([length], device=device)).synchronize()


def paged(k, v, lengths, block_size, dtype=torch.int32):
    """Caches with the sequences' blocks shuffled, and their table. All that is dead is poison."""
    batch, _, keys, _ = k.shape
    entries = -(-keys // block_size)
    order = torch.randperm(batch * entries + 2, generator=torch.Generator().manual_seed(keys))
    table = order[:-2].reshape(batch, entries).to(dtype)
    caches = [
        x.new_full((len(order), x.shape[1], block_size, x.shape[3]), math.nan) for x in (k, v)
    ]
    for sequence, length in enumerate(lengths):
        key = torch.arange(length)
        for cache, x in zip(caches, (k, v), strict=True):
            rows = x[sequence, :, :length].transpose(0, 1)
            cache[table[sequence, key // block_size].long(), :, key % block_size] = rows
        table[sequence, -(-length // block_size) :] = (-1, 10**9)[sequence % 2]
    return *caches, table, torch.tensor(lengths, dtype=dtype)


def check_paged(device, q, k, v, lengths, block_size, layout="dense", dtype=torch.int32, **options):
    given = (put(x, device, layout) for x in (q, *paged(k, v, lengths, block_size, dtype)))
    ours = ad.ops.paged_attention(*given, **options)
    compare(ours, q, k, v, kv_lengths=torch.tensor(lengths), **options)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("queries", [1, 3, 12])
@pytest.mark.parametrize("block_size", [1, 7, 16, 200])
def test_paged_sequences_of_unequal_lengths(device, dtype, queries, block_size):
    q, k, v = operands(dtype, 4, 3, 1, queries, 150, 32)
    check_paged(device, q, k, v, [150, 0, 1, 112], block_size, causal=True)


@pytest.mark.parametrize("queries", [2, 12])
def test_paged_caches_and_tables_of_any_layout(device, queries):
    q, k, v = operands(torch.float16, 2, 2, 2, queries, 40, 20, 9)
    check_paged(device, q, k, v, [33, 40], 6, "transposed", torch.int64, softcap=1.5, scale=0.4)


def test_a_long_paged_sequence_in_a_cache_with_its_heads_innermost(device):
    q, k, v = operands(torch.bfloat16, 2, 4, 2, 1, 1100, 32)
    *caches, table, lengths = paged(k, v, [1100, 40], 16)
    caches = [put(cache.transpose(1, 2), device).transpose(1, 2) for cache in caches]
    given = put(q, device), *caches, put(table, device), put(lengths, device)
    compare(ad.ops.paged_attention(*given), q, k, v, kv_lengths=lengths)
    assert ad.explain(ad.ops.paged_attention, *given).copies == ()


@pytest.mark.full
@pytest.mark.parametrize("seed", range(40))
def test_random_paged_options(device, seed):
    pick = random.Random(seed)
    queries, keys = pick.choice([1, 2, 5, 12, 140]), pick.choice([5, 64, 290, 1300])
    sizes = pick.choice([(64, 64), (128, 128), (192, 128), (256, 256), (80, 24), (33, 300)])
    q, k, v = operands(pick.choice(FLOATS), 3, 6, pick.choice([1, 2, 6]), queries, keys, *sizes)
    options = {"causal": True, "window": pick.choice([1, 7, 600]), "softcap": 1.5}
    options["scale"] = -1.2 / math.sqrt(sizes[0])
    check_paged(
        device,
        *(q, k, v, [pick.randint(0, keys), keys, pick.randint(0, keys)]),
        pick.choice([1, 3, 16, 48, 256]),
        pick.choice(["dense", "dense", *LAYOUTS]),
        **{name: x for name, x in options.items() if pick.random() < 0.45},
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("queries", [1, 12])
def test_only_the_blocks_that_a_query_sees_must_exist(device, dtype, queries):
    q, k, v = operands(dtype, 2, 2, 1, queries, 64, 32)
    k_cache, v_cache, table, lengths = paged(k, v, [64, 41], 8)

    def attend(table, lengths):
        given = (put(x, device) for x in (q, k_cache, v_cache, table, lengths))
        ours = ad.ops.paged_attention(*given, window=9)
        ours.synchronize()
        return ours

    oldest = (41 - queries - 8) // 8
    table[1, :oldest] = -1
    compare(attend(table, lengths), q, k, v, kv_lengths=lengths, window=9)
    for entry, block in [(oldest, -1), (5, 18)]:
        broken = table.clone()
        broken[1, entry] = block
        with pytest.raises(IndexError, match=f"paged_attention: block_table holds {block}, .* 17"):
            attend(broken, lengths)
    with pytest.raises(IndexError, match=r"paged_attention: kv_lengths holds 65, .* 0 to 64"):
        attend(table, lengths + 1)


@pytest.mark.parametrize(("blocks", "block_size", "entries"), [(0, 4, 2), (3, 0, 2), (3, 4, 0)])
def test_a_paged_cache_without_room(device, blocks, block_size, entries):
    q, cache = (
        ad.ones(shape, device=device) for shape in [(1, 2, 1, 32), (blocks, 1, block_size, 32)]
    )
    table, lengths = (ad.zeros(shape, dtype=ad.int32, device=device) for shape in [(1, entries), 1])
    assert not get(ad.ops.paged_attention(q, cache, cache, table, lengths)).any()
    with pytest.raises(IndexError, match=r"kv_lengths holds 1, .* 0 to 0"):
        ad.ops.paged_attention(q, cache, cache, table, lengths + 1).synchronize()


def test_a_captured_paged_step_follows_its_table(device):
    q, k, v = operands(torch.bfloat16, 2, 2, 1, 1, 48, 32)
    step = ad.capture(ad.ops.paged_attention)
    for lengths in ([5, 48], [31, 2], [17, 17]):
        ours = step(*(put(x, device) for x in (q, *paged(k, v, lengths, 16))))
        compare(ours, q, k, v, kv_lengths=torch.tensor(lengths))


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"k_cache": ad.ones(5, 4, 8)}, ValueError, r"k_cache must have shape \[blocks, kv_heads"),
        ({"k_cache": ad.ones(5, 2, 4, 7)}, ValueError, r"k_cache has shape .* whose D differs"),
        ({"v_cache": ad.ones(5, 2, 3, 8)}, ValueError, "v_cache has .* differ from k_cache's"),
        ({"v_cache": ad.ones(5, 2, 4, 8, dtype=ad.float16)}, TypeError, "v_cache is float16"),
        ({"block_table": ad.ones(3, 2)}, TypeError, "block_table must be .*; got float32"),
        ({"block_table": ad.arange(3)}, ValueError, r"block_table must have shape \[3, entries\]"),
        ({"block_table": ad.tensor(0).expand(3, 2**29)}, ValueError, "block_table has room for"),
        ({"kv_lengths": ad.arange(2)}, ValueError, r"kv_lengths must have shape \(3,\)"),
        ({"kv_lengths": None}, TypeError, "kv_lengths"),
    ],
)
def test_paged_attention_refuses_bad_arguments(change, error, message):
    good = {
        "q": ad.ones(3, 4, 1, 8),
        "k_cache": ad.ones(5, 2, 4, 8),
        "v_cache": ad.ones(5, 2, 4, 8),
    }
    good |= {"block_table": ad.zeros(3, 2, dtype=ad.int32), "kv_lengths": ad.arange(3)}
    with pytest.raises(error, match=f"paged_attention: {message}"):
        ad.ops.paged_attention(**good | change)
