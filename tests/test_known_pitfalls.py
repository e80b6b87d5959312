"""Inputs that have broken other libraries, where no op's own tests have that very input."""

import math

import jax.numpy as jnp
import numpy as np
import pytest
import torch
import torch.nn.functional as F

import adapter as ad
import interop
from tests.support import assert_close, assert_equal, put, randn


def test_jax_gets_read_only_data_and_column_slices():
    frozen = np.arange(6, dtype=np.float32).reshape(2, 3)
    frozen.flags.writeable = False
    assert jnp.from_dlpack(ad.from_numpy(frozen)).tolist() == frozen.tolist()
    assert interop.to_jax(frozen[:, :2]).tolist() == [[0, 1], [3, 4]]


@pytest.mark.sim
@pytest.mark.parametrize("stream", [None, 1, 2])
def test_a_default_stream_reads_only_after_a_fill_on_a_side_stream(stream):
    from cuda.bindings import driver

    ours, seen = ad.zeros(1000, device="cuda").synchronize(), np.zeros(1000, np.float32)
    with ad.placement(ad.Stream.create("cuda")):
        ours.fill_(7)
    address, handle = ours._address, driver.CUstream(stream or 1)
    capsule = ours.__dlpack__(stream=stream)
    assert driver.cuMemcpyDtoHAsync(seen.ctypes.data, address, seen.nbytes, handle) == (0,)
    assert driver.cuStreamSynchronize(handle) == (0,)
    assert capsule and (seen == 7).all()


@pytest.mark.parametrize("width", [111, pytest.param(3584, marks=pytest.mark.full)])
def test_add_rms_norm_of_views_that_start_at_element_one(device, width):
    x, residual = randn(2, 3, width, dtype=torch.bfloat16)
    y, total = put(x, device, "offset").add_rms_norm(put(residual, device, "offset"), eps=1e-6)
    assert_equal(total, x + residual)
    assert_close(y, F.rms_norm((x + residual).double(), [width], eps=1e-6), torch.bfloat16)


def test_an_expert_without_tokens_gets_a_gradient_of_zeros(device):
    x, g, sizes = randn(5, 4), randn(5, 3), [2, 0, 3]
    out = ad.full((3, 4, 3), math.nan, device=device)
    for rows, slopes, block in zip(
        put(x, device).split(sizes), put(g, device).split(sizes), out, strict=True
    ):
        ad.ops.matmul(rows.T, slopes, out=block)
    pairs = zip(x.double().split(sizes), g.double().split(sizes), strict=True)
    assert_close(out, torch.stack([a.T @ b for a, b in pairs]), torch.float32)


def test_rows_that_no_expert_takes_are_zeros_whatever_they_hold(device):
    x, ids = torch.ones(8, 4), torch.tensor([0, 0, 1, 1, 1, -1, -1, -1])[:, None]
    x[5:] = math.nan
    out, experts = ad.full((8, 4), math.nan, device=device), ad.ones(2, 4, 4, device=device)
    weights = ad.ones(8, 1, device=device)
    ad.ops.routed_experts(put(x, device), put(ids, device), weights, experts, experts, out=out)
    assert_equal(out, torch.tensor([16.0] * 5 + [0.0] * 3)[:, None].expand(8, 4))


def test_rows_past_the_last_sequence_are_refused(device):
    x = ad.ones(8, 1, 2, device=device)
    with pytest.raises(IndexError, match="cu_seqlens holds 5"):
        x.rotary_embedding_varlen(ad.tensor([0, 2, 5], device=device)).tolist()
