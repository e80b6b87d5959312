"""Spectra against PyTorch in float64, and resampling against its formula."""

import math

import pytest
import torch

import adapter as ad
from tests.support import assert_close, get, put, randn


def assert_spectrum(found, expected, dtype):
    found, real = get(found), dtype is torch.float64
    assert found.dtype == (torch.complex128 if real else torch.complex64)
    allowed = (1e-14 if real else 2e-6) * expected.abs().square().mean().sqrt().item()
    torch.testing.assert_close(
        found.cdouble(), expected, rtol=1e-14 if real else 2e-6, atol=allowed
    )


@pytest.mark.parametrize(
    ("n", "dtype"),
    [
        (30, torch.float32),
        (400, torch.float32),
        (131, torch.float32),
        *(pytest.param(n, torch.float64, marks=pytest.mark.full) for n in (1, 67 * 71, 2 * 139)),
        pytest.param(1 << 14, torch.bfloat16, marks=pytest.mark.full),
    ],
)
def test_rfft(device, n, dtype):
    x = randn(2, 200, dtype=dtype)
    found = put(x, device).rfft(n, normalized=True)
    assert_spectrum(found, torch.fft.rfft(x.double(), n, norm="ortho"), dtype)


@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        (torch.float32, {"hop_length": 7, "win_length": 21, "window": torch.hann_window(21)}),
        (torch.float32, {"center": False, "onesided": False, "normalized": True}),
        (torch.complex64, {"win_length": 9, "pad_mode": "constant", "onesided": False}),
    ],
)
@pytest.mark.filterwarnings("ignore:A window was not provided")
def test_stft(device, dtype, options):
    x = torch.complex(randn(2, 90), randn(2, 90, seed=1)) if dtype.is_complex else randn(2, 90)
    ours = {k: put(v, device) if k == "window" else v for k, v in options.items()}
    theirs = {k: v.double() if k == "window" else v for k, v in options.items()}
    wide = x.cdouble() if dtype.is_complex else x.double()
    expected = torch.stft(wide, 30, return_complex=True, **theirs)
    assert_spectrum(put(x, device).stft(30, **ours), expected, dtype)


@pytest.mark.parametrize(
    ("old", "new", "beta", "dtype"),
    [
        (48000, 16000, None, torch.float32),
        (160, 441, 8.5, torch.float32),
        (44100, 16001, None, torch.float64),
    ],
)
def test_resample(device, old, new, beta, dtype):
    x, cutoff = randn(2, 150, dtype=dtype), 0.945 * min(old, new)
    inputs, outputs = (torch.arange(n).double() for n in (150, math.ceil(150 * new / old)))
    along = cutoff * (inputs[:, None] / old - outputs / new) / 16
    window = torch.cos(along * math.pi / 2) ** 2
    if beta:
        window = torch.i0(beta * (1 - along**2).sqrt()) / torch.i0(torch.tensor(beta).double())
    weights = (cutoff / old * torch.sinc(16 * along) * window).where(along.abs() < 1, 0)
    found = put(x, device).resample(old, new, beta=beta)
    assert_close(found, x.double() @ weights, dtype, 1e-12 if dtype is torch.float64 else 2e-6)


def test_equal_rates_copy_and_nothing_stays_nothing():
    x = ad.tensor([1.0, 2.0])
    assert x.resample(5, 5).tolist() == [1, 2] and x.resample(5, 5).data_ptr() != x.data_ptr()
    assert ad.empty(3, 0).resample(2, 3).shape == (3, 0) and ad.empty(0, 8).rfft().shape == (0, 5)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: x.rfft(0), ValueError, "rfft: n_fft must be positive; got 0"),
        (lambda x: x[0].rfft(), ValueError, r"x must have shape \[..., samples\]"),
        (lambda x: (x * 1j).rfft(), TypeError, "got complex64"),
        (lambda x: x.stft(16, center=False), ValueError, "n_fft 16 .* x's length 8"),
        (lambda x: x.stft(4, window=x), ValueError, r"window must be 4 floats; got float32\[8\]"),
        (lambda x: (x * 1j).stft(4), ValueError, "onesided must be False"),
        (lambda x: x.resample(0, 1), ValueError, "resample: orig_freq must be positive"),
        (lambda x: x.resample(2, 1, rolloff=2), ValueError, "rolloff 2 must be at most 1"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call(ad.ones(8))


@pytest.mark.parametrize("length", [32, 131, 600])
@pytest.mark.parametrize("value", [-math.inf, math.nan])
def test_a_value_that_is_not_finite_spoils_each_bin_of_its_own_row(device, length, value):
    x = randn(3, length)
    x[1, 5] = value
    found, expected = put(x, device).rfft(), torch.fft.rfft(x.double())
    assert torch.equal(get(found).isfinite(), expected.isfinite())
    assert_spectrum(found[::2], expected[::2], torch.float32)
