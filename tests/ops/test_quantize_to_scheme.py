"""The encoders, against gguf's and against the formulas in NumPy."""

import gguf
import ml_dtypes
import numpy as np
import pytest
import torch

import adapter as ad
from tests.support import put, randn

K_QUANTS = {"q4_k": 0.085, "q5_k": 0.043, "q6_k": 0.021}
OWN_SCALES = ["int8", "int4", "int4_g32", "int4_g64", "int4_g128", "fp8_e4m3", "fp8_e5m2", "nf4"]
SCHEMES = [*OWN_SCALES, "mxfp4", "q8_0", "q4_0", *K_QUANTS]
# From the QLoRA paper.
NF4 = np.float32(
    [
        [-1, -0.6961929, -0.525073, -0.3949175, -0.2844414, -0.1847734, -0.09105, 0],
        [0.0795803, 0.1609302, 0.2461123, 0.3379152, 0.4407098, 0.562617, 0.7229567, 1],
    ]
).ravel()


def host(tensor):
    return np.frombuffer(tensor.bytes(), np.uint8).reshape(*tensor.shape[:-1], -1)


def gguf_type(scheme):
    return gguf.GGMLQuantizationType[scheme.upper()]


def awkward_rows():
    """Rows of many sizes, and those with ties, zeros, one sign or an outlier."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal((14, 512), np.float32)
    x[1:4] *= np.float32([[0.02], [1e-5], [3e3]])
    x[4], x[5] = 0.0, -0.0
    x[6], x[7] = np.abs(x[6]) + 1, -np.abs(x[7]) - 1
    x[8] = rng.integers(-8, 9, 512)  # Both signs reach the largest magnitude.
    x[9] = rng.integers(-24, 25, 512) / 4
    x[10] = rng.integers(-254, 255, 512) / 2
    x[10, ::32] = 127
    x[11, 70] = 500
    x[12, ::32] = np.nextafter(np.float32(2.0) ** np.arange(3, 19), 0, dtype=np.float32)
    x[13, 32:96] = 0
    return x


def expected_parts(x, scheme, scales=None):
    size = {"int4": 128, "nf4": 64}.get(scheme) or int(scheme.partition("_g")[2] or x.shape[-1])
    blocks = x.reshape(*x.shape[:-1], -1, size)
    top = {"int8": 127, "nf4": 1, "fp8_e4m3": 448, "fp8_e5m2": 57344}.get(scheme, 7)
    if scales is None:
        scales = np.abs(blocks).max(-1) / np.float32(top)
        scales[scales == 0] = 1
    ratios = (blocks / scales[..., None]).reshape(x.shape)
    if scheme == "int8":
        codes = np.rint(ratios).clip(-127, 127).astype(np.int8)
    elif scheme.startswith("fp8"):
        dtype = ml_dtypes.float8_e4m3fn if top == 448 else ml_dtypes.float8_e5m2
        codes = ratios.clip(-top, top).astype(dtype)
    elif scheme == "nf4":
        nearest = np.abs(ratios[..., None] - NF4).argmin(-1).astype(np.uint8)
        codes = nearest[..., ::2] << 4 | nearest[..., 1::2]
    else:
        nibbles = (np.rint(ratios).clip(-8, 7) + 8).astype(np.uint8)
        codes = nibbles[..., ::2] | nibbles[..., 1::2] << 4
    return codes.view(np.uint8), scales


@pytest.mark.parametrize("scheme", ["q8_0", "q4_0", "mxfp4"])
def test_bytes_are_those_of_gguf(device, scheme):
    x = awkward_rows()
    q = ad.from_numpy(x).to(device).quantize_to_scheme(scheme)
    expected = gguf.quantize(x, gguf_type(scheme))
    np.testing.assert_array_equal(host(q.codes), expected)
    assert (q.scheme, q.shape, q.device, q.scales) == (scheme, x.shape, ad.Device(device), None)
    assert q.nbytes == expected.nbytes


@pytest.mark.parametrize("scheme", OWN_SCALES)
def test_codes_and_scales_follow_the_formulas(device, scheme):
    x = awkward_rows()
    q = ad.from_numpy(x).to(device).quantize_to_scheme(scheme)
    codes, scales = expected_parts(x, scheme)
    np.testing.assert_array_equal(q.scales.to("cpu").numpy(), scales)
    np.testing.assert_array_equal(host(q.codes), codes)


@pytest.mark.parametrize(
    "scheme", ["q4_k", *(pytest.param(s, marks=pytest.mark.cpu) for s in ("q5_k", "q6_k"))]
)
def test_gguf_decodes_k_quants_to_within_half_a_step(device, scheme):
    x = awkward_rows()
    q = ad.from_numpy(x).to(device).quantize_to_scheme(scheme)
    errors = np.abs(gguf.dequantize(host(q.codes), gguf_type(scheme)) - x)
    assert not errors[4:6].any() and not errors[13, 32:96].any()
    assert (np.sqrt((errors[:2] ** 2).mean(-1)) / x[:2].std(-1) < K_QUANTS[scheme]).all()
    # A group's step spans its values and 0, rounded up by a fraction of its block's largest.
    groups = x.reshape(14, 2, -1, 16 if scheme == "q6_k" else 32)
    below, above = (np.maximum(sign * groups, 0).max(-1) for sign in (-1, 1))
    if scheme == "q6_k":
        steps, units = np.maximum(above, below) / 31, 127
    else:
        slack = below.max(-1, keepdims=True) / 63 + 2.0**-24
        steps, units = (above + below + slack) / (15 if scheme == "q4_k" else 31), 63
    steps += steps.max(-1, keepdims=True) / units + 2.0**-24
    assert (errors.reshape(groups.shape).max(-1) <= 0.53 * steps).all()


@pytest.mark.parametrize(
    ("scheme", "dtype", "layout"),
    [
        pytest.param("q4_0", torch.bfloat16, "transposed", marks=pytest.mark.cpu),
        pytest.param("int4_g32", torch.float64, "flipped", marks=pytest.mark.cpu),
        *(
            pytest.param(scheme, dtype, layout, marks=pytest.mark.full)
            for scheme in SCHEMES
            for dtype, layout in [(torch.bfloat16, "stepped"), (torch.float16, "offset")]
        ),
    ],
)
def test_dtypes_layouts_and_batches_change_nothing(device, scheme, dtype, layout):
    x = randn(2, 3, 512, dtype=dtype)
    q = put(x, device, layout).quantize_to_scheme(scheme)
    plain = put(x.float().reshape(6, 512), "cpu").quantize_to_scheme(scheme)
    assert q.codes.bytes() == plain.codes.bytes()
    assert q.dequantize().bytes() == plain.dequantize().bytes()


@pytest.mark.parametrize("scheme", ["int8", "int4_g32", "fp8_e4m3"])
def test_a_given_scale_replaces_the_computed_ones(scheme):
    x = awkward_rows()
    shape = expected_parts(x, scheme)[1].shape
    varied = np.random.default_rng(1).uniform(0.001, 1, shape).astype(np.float32)
    for scale in (0.25, np.float32([0.25]), varied, varied.reshape(-1)):
        q = ad.ops.quantize_to_scheme(x, scheme, scale)
        scales = varied if np.size(scale) > 1 else np.full(shape, 0.25, np.float32)
        np.testing.assert_array_equal(q.scales.numpy(), scales)
        np.testing.assert_array_equal(host(q.codes), expected_parts(x, scheme, scales)[0])


@pytest.mark.parametrize("scheme", SCHEMES)
def test_zeros_tiny_values_and_empty_shapes(scheme):
    x = np.zeros((14, 512), np.float32)
    x[1] = 1e-44
    x[2] = np.random.default_rng(0).standard_normal(512) * 1e-38
    decoded = ad.from_numpy(x).quantize_to_scheme(scheme).dequantize().numpy()
    assert not decoded[0].any()
    assert np.abs(decoded - x).max() <= np.abs(x).max()
    for shape in [(0, 256), (3, 0), (0,)]:
        assert ad.zeros(shape).quantize_to_scheme(scheme).dequantize().shape == shape


@pytest.mark.parametrize("scheme", ["int4_g32", "q8_0"])
def test_a_qtensor_is_encoded_again_in_place(device, scheme):
    first = awkward_rows()
    second = first[::-1].copy()
    q = ad.from_numpy(first).to(device).quantize_to_scheme(scheme)
    codes = q.codes
    assert ad.from_numpy(second).to(device).quantize_(q) is q
    if scheme == "q8_0":
        expected = gguf.quantize(second, gguf_type(scheme))
    else:
        expected, _ = expected_parts(second, scheme, expected_parts(first, scheme)[1])
    np.testing.assert_array_equal(host(codes), expected)

    first[3, 3] = np.nan
    with pytest.raises(ValueError, match=f"quantize_: x has a magnitude of nan, but .*{scheme}"):
        ad.from_numpy(first).to(device).quantize_(q).synchronize()
    np.testing.assert_array_equal(host(codes), expected)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_what_a_scheme_cannot_hold_is_refused(scheme):
    x = awkward_rows()
    too_large = [("1e\\+09", 1e9)] if scheme.startswith("q") else []
    for shown, value in [("nan", np.nan), ("inf", -np.inf), *too_large]:
        x[9, 300] = value
        with pytest.raises(ValueError, match=f"^quantize_to_scheme: x has a magnitude of {shown},"):
            ad.from_numpy(x).quantize_to_scheme(scheme)


@pytest.mark.parametrize(
    ("scheme", "largest"),
    [("q4_0", 5.24e5), ("q8_0", 8.319e6), ("q4_k", 4.126e6), ("q6_k", 2.578e8), ("mxfp4", 2.99e38)],
)
def test_the_largest_values_stay_finite(scheme, largest):
    x = np.resize(np.float32([largest, -largest]), (14, 512))
    decoded = ad.from_numpy(x).quantize_to_scheme(scheme).dequantize().numpy()
    np.testing.assert_allclose(decoded, x, rtol=0.15)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: x.quantize_to_scheme("q3_k"), ValueError, "scheme must be 'int8', .*got 'q3_k'"),
        (lambda x: x.quantize_to_scheme("int4"), ValueError, r"multiple of 128; got shape \(2, 64"),
        (lambda x: x[0, 0].quantize_to_scheme("int8"), ValueError, "encodes rows"),
        (lambda x: x.quantize_to_scheme("nf4", 1.0), ValueError, "computes its own scales"),
        (lambda x: x.quantize_to_scheme("q4_0", 1.0), ValueError, "computes its own scales"),
        (lambda x: x.quantize_to_scheme("int8", 0.0), ValueError, "scale holds 0, but"),
        (lambda x: x.quantize_to_scheme("int8", x[0]), ValueError, r"scale has shape \(64,\)"),
        (lambda x: x.to(ad.int8).quantize_to_scheme("int8"), TypeError, "x must be float32"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=f"^quantize_to_scheme: .*{message}"):
        call(ad.ones(2, 64))


@pytest.mark.parametrize("scheme", ["int8", "int4", "q4_0", "q4_k"])
def test_x_is_never_copied_whole(scheme):
    from adapter.ops import _planning, _quantizing

    x = ad.Tensor.fake(ad.FakeTensor((4096, 4096), ad.bfloat16)).T
    program = _planning.make_recipe(_quantizing._TO_SCHEME, (x._layout, scheme, None, None)).program
    written = {primitive.out.buffer for primitive, _ in program.primitives}
    temporaries = sum(buffer.nbytes for buffer in written) - x.quantize_to_scheme(scheme).nbytes
    assert 0 <= temporaries < x.nbytes / 2


@pytest.mark.parametrize(("scheme", "axis"), [("q8_0", None), ("int4_g32", -3), ("int8", 1)])
def test_rows_may_run_over_all_axes_after_the_first(scheme, axis):
    values = np.random.default_rng(0).standard_normal((2, 3, 3, 32), np.float32)
    x = ad.from_numpy(values).permute(0, 3, 1, 2)
    flat, q = x.flatten(1).quantize_to_scheme(scheme), x.quantize_to_scheme(scheme, axis=axis)
    assert (q.shape, q.axis, q.block_size) == (x.shape, 1, flat.block_size)
    assert q.codes.tolist() == flat.codes.tolist()
    wrapped = ad.QTensor(flat.codes, scheme, x.shape, flat.scales, axis=axis)
    for each in (q, wrapped):
        assert each.dequantize().tolist() == flat.dequantize().reshape(x.shape).tolist()
    assert (-x).quantize_(q).dequantize().tolist() == (-wrapped.dequantize()).tolist()


def test_flattened_rows_are_refused_where_they_mean_nothing():
    x = ad.ones(2, 16, 2)
    q = x.quantize_to_scheme("q8_0")
    for product in (
        lambda: ad.ones(32).qlinear_woq(q),
        lambda: ad.ones(2).qmatmul_woq(q),
        lambda: ad.ones(1, 2).qmoe_woq(ad.ones(1, 2), q, q, top_k=1),
    ):
        with pytest.raises(ValueError, match=r"shape \(2, 16, 2\) .* only convolutions"):
            product()
    with pytest.raises(ValueError, match="a last axis that is a multiple of 32"):
        x.quantize_to_scheme("q8_0", axis=-1)
    with pytest.raises(ValueError, match="axes after the first to make up a multiple of 64"):
        x.quantize_to_scheme("nf4")
    with pytest.raises(ValueError, match="cannot have axis 0"):
        x.quantize_to_scheme("int8", axis=0)
    with pytest.raises(TypeError, match="axis must be an int"):
        x.quantize_to_scheme("int8", axis=1.0)
