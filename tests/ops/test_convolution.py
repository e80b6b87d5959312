"""Convolutions of every kind, against float64 PyTorch and ONNX Runtime."""

import math
from types import SimpleNamespace

import pytest
import torch
from torch.nn import functional as F

import adapter as ad
from adapter._core.schemes import NAMED_SCHEMES
from adapter.ops import _convolving, _filters
from adapter.ops._dispatch import forget_plans
from tests.ops.test_large_offsets import spread
from tests.ops.window_cases import deformed, doubled, geometry, torch_conv, torch_transposed
from tests.support import FLOATS, LAYOUTS, assert_close, assert_equal, get, put, randn, sweep

# groups, channels and results of each: the general case, groups, depthwise, and few results.
SPLITS = [(1, 3, 7), (2, 2, 5), (3, 1, 2), (1, 4, 1)]
DTYPES = [*FLOATS, torch.float64]
F32, BF16 = torch.float32, torch.bfloat16


def operands(g, split, dtype=F32, transposed=False):
    """Sums are about 1, whatever their length."""
    groups, channels, results = split
    sides = (groups * channels, results) if transposed else (groups * results, channels)
    weight = randn(*sides, *g.taps) / math.sqrt(channels * math.prod(g.taps))
    x = randn(2, groups * channels, *g.space, dtype=dtype)
    return x, weight.to(dtype), randn(groups * results, dtype=dtype)


def plain(space, taps, stride=1, padding=0):
    rank = len(space)
    lists = {"stride": [stride] * rank, "dilation": [1] * rank, "padding": [padding] * 2 * rank}
    return SimpleNamespace(rank=rank, space=space, taps=taps, **lists)


def check_conv(device, g, split, dtype=F32, layout="dense"):
    given = operands(g, split, dtype)
    x, *rest = (put(each, device, layout) for each in given)
    options = (g.stride, g.padding, g.dilation, split[0])
    actual = getattr(x, f"conv{g.rank}d")(*rest, *options, activation="relu")
    assert_close(
        actual, torch_conv(*doubled(*given), g, split[0]).relu(), dtype, noise(dtype, given[1])
    )


def check_transposed(device, g, split, dtype=F32, layout="dense"):
    g.space = [extent + 3 for extent in g.space]
    given = operands(g, split, dtype, transposed=True)
    extra = [max(pair) - 1 for pair in zip(g.stride, g.dilation, strict=True)]
    x, *rest = (put(each, device, layout) for each in given)
    options = (g.stride, g.padding, extra, split[0], g.dilation)
    actual = getattr(x, f"conv_transpose{g.rank}d")(*rest, *options, activation="relu")
    expected = torch_transposed(*doubled(*given), g, extra, split[0]).relu()
    assert_close(actual, expected, dtype, noise(dtype, given[1]))


def deformation(g, groups, dtype=F32):
    places = torch_conv(randn(1, 1, *g.space), randn(1, 1, *g.taps), None, g).shape[2:]
    count = groups * math.prod(g.taps)
    return 2 * randn(2, count * g.rank, *places, dtype=dtype), randn(2, count, *places, dtype=dtype)


def check_deformed(device, g, split, dtype=F32, layout="dense"):
    (x, weight, bias), offset_groups = operands(g, split, dtype), split[1]
    given = (x, weight, *deformation(g, offset_groups, dtype), bias)
    options = (g.stride, g.padding, g.dilation, split[0], offset_groups)
    actual = ad.ops.deform_conv(
        *(put(t, device, layout) for t in given), *options, activation="relu"
    )
    assert_close(
        actual, deformed(*doubled(*given), g, split[0]).relu(), dtype, noise(dtype, given[1])
    )


def noise(dtype, weight):
    """The rounding of a sum grows with the root of its length."""
    terms = max(weight[0].numel(), 64)
    return (1e-13 if dtype is torch.float64 else 5e-7) * math.sqrt(terms)


CHECKS = [check_conv, check_transposed, check_deformed]


@pytest.mark.parametrize("split", SPLITS)
@pytest.mark.parametrize("check", CHECKS[:2])
def test_any_geometry(device, check, split):
    for seed in (0, 1, 4, 5):
        check(device, geometry(seed), split)


def test_deformed(device):
    check_deformed(device, geometry(1), (2, 3, 2))
    check_deformed(device, geometry(4), (9, 1, 1))


@pytest.mark.full
@pytest.mark.parametrize("seed", range(6, 42))
@pytest.mark.parametrize("check", CHECKS)
def test_more_geometries(device, check, seed):
    g = geometry(seed)
    if check is check_deformed:  # Its oracle is quadratic.
        g.space[-1] = min(g.space[-1], 12)
        g.taps[0] = min(g.taps[0], 2)
    check(device, g, SPLITS[seed % 4])


@pytest.mark.parametrize(
    ("check", "dtype", "layout"),
    sweep(
        [(check_conv, BF16, "stepped"), (check_transposed, BF16, "dense")], CHECKS, DTYPES, LAYOUTS
    ),
)
def test_dtypes_and_layouts(device, check, dtype, layout, request):
    """16-bit results are within half a unit, so nothing was rounded on the way."""
    for split in SPLITS[1 : 3 if request.config.getoption("full") else 2]:
        check(device, geometry(1), split, dtype, layout)


@pytest.mark.parametrize("space", [(5, 7), (1, 1)])
def test_a_pointwise_convolution_is_one_product(device, space):
    check_conv(device, plain(space, (1, 1)), SPLITS[0])
    x, weight = ad.zeros(2, 3, *space, device=device), ad.zeros(7, 3, 1, 1, device=device)
    (step,) = ad.explain(x.conv2d, weight).steps
    assert "matmul" in step.kernel


@pytest.mark.cpu
def test_sums_and_rows_longer_than_a_block(device):
    check_conv(device, plain((3, 5), (3, 3), padding=1), (1, 31, 270))
    check_conv(device, plain((37, 23), (2, 2)), (1, 2, 5))
    check_conv(device, plain((37, 23), (2, 2)), (2, 1, 1))
    check_transposed(device, plain((17, 260), (2, 3), stride=2), (1, 2, 1))
    check_deformed(device, plain((1, 300), (1, 2)), (1, 2, 2))


@pytest.mark.parametrize(("stride", "dilation"), [(1, 1), (7, 1), (60, 1), (1, 3), (4, 6), (6, 2)])
def test_a_transposed_kernel_far_longer_than_x(device, stride, dilation):
    g = plain((1, 2), (40, 1), stride, padding=1)
    g.dilation = [dilation] * 2
    check_transposed(device, g, (2, 1, 1))
    g.space, g.taps = (2, 1), (1, 300)
    check_transposed(device, g, (2, 1, 1))


@pytest.fixture
def small_pieces(monkeypatch):
    forget_plans()
    for name in ("CPU", "GPU"):
        monkeypatch.setattr(_convolving, f"{name}_PIECE", 300)
        monkeypatch.setattr(_filters, f"{name}_PANEL", 100)
    yield
    forget_plans()


@pytest.mark.parametrize("check", CHECKS)
@pytest.mark.usefixtures("small_pieces")
def test_pieces(device, check):
    check(device, plain((5, 9), (3, 2), padding=1), (2, 3, 2))
    check(device, plain((4, 19), (2, 2), stride=2, padding=1), (2, 6, 2))
    check(device, plain((4, 30), (2, 2), padding=1), (3, 1, 2))


@pytest.mark.parametrize(("seed",), sweep([(0,), (1,), (3,), (6,)], range(30)))
@pytest.mark.usefixtures("small_pieces")
def test_bands_of_a_transposed_convolution(device, seed):
    g = geometry(seed)
    g.space = [50, *(min(extent, 3) for extent in g.space[1:])]
    check_transposed(device, g, SPLITS[1])


@pytest.mark.gpu
def test_unfolding_takes_bounded_memory(device, monkeypatch):
    from adapter._core.program import Program

    sizes, empty = [], Program.empty

    def noting(program, shape, *rest, **options):
        sizes.append(math.prod(shape) * (options.get("name") == "columns"))
        return empty(program, shape, *rest, **options)

    monkeypatch.setattr(Program, "empty", noting)
    monkeypatch.setattr(_convolving, "GPU_PIECE", 500)
    check_conv(device, plain((11, 13), (3, 3)), SPLITS[0])
    assert 0 < sum(sizes) <= 500


@pytest.mark.parametrize(
    ("dtype",),
    sweep([(torch.int64,)], [torch.int64, torch.int8, torch.complex64, torch.complex128]),
)
@pytest.mark.parametrize("transposed", [False, pytest.param(True, marks=pytest.mark.full)])
def test_integers_and_complex_numbers(device, dtype, transposed):
    g = plain((6,), (3,), stride=2, padding=1)
    given = [(9 * t).round().to(dtype) for t in operands(g, SPLITS[1], transposed=transposed)]
    given = [t + 1j * t.flip(-1) if dtype.is_complex else t for t in given]
    name = "conv_transpose1d" if transposed else "conv1d"
    actual = getattr(ad.ops, name)(*(put(t, device) for t in given), 2, 1, groups=2)
    wide = [t.to(torch.complex128 if dtype.is_complex else torch.int64) for t in given]
    assert_equal(actual, getattr(F, name)(*wide, 2, 1, groups=2).to(dtype))


@pytest.mark.parametrize(
    ("mode", "value"), [("reflect", None), ("replicate", None), ("circular", 0), ("constant", 1.5)]
)
def test_modes(mode, value):
    g = plain((5, 6), (3, 2))
    g.padding = [2, 1, 0, 3]
    given = operands(g, SPLITS[0])
    actual = ad.ops.conv(*given, [], g.padding, [], 1, mode, value, activation="relu")
    assert_close(actual, torch_conv(*doubled(*given), g, 1, mode, value).relu(), F32)


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("padding", ["same", "valid", 1, [2], [1, 2]])
def test_paddings_without_a_batch(padding):
    x, weight, bias = operands(plain((5, 9), (2, 3)), SPLITS[0])
    actual = ad.ops.conv2d(x[0], weight, bias, 1, padding, [1, 2], activation="relu")
    assert_close(actual, F.conv2d(*doubled(x[0], weight, bias), 1, padding, [1, 2]).relu(), F32)


def test_deformation_and_uneven_padding_are_as_in_onnx():
    from tests.onnx_oracle import run_node

    g = plain((5, 6), (3, 2), stride=2)
    g.padding, pads = [2, 1, 0, 1], [2, 0, 1, 1]
    (x, weight, bias), (offset, mask) = operands(g, (2, 2, 3)), deformation(g, 2)
    shared = {"strides": g.stride, "pads": pads, "group": 2}
    (expected,) = run_node("DeformConv", [x, weight, offset, bias, mask], offset_group=2, **shared)
    actual = ad.ops.deform_conv(x, weight, offset, mask, bias, 2, g.padding, [], 2, 2)
    assert_close(actual, torch.as_tensor(expected), F32, 1e-5)
    x, weight, bias = operands(g, (2, 2, 3), transposed=True)
    (expected,) = run_node("ConvTranspose", [x, weight, bias], output_padding=[1, 0], **shared)
    actual = ad.ops.conv_transpose(x, weight, bias, 2, g.padding, [1, 0], 2, [], activation="relu")
    assert_close(actual, torch.as_tensor(expected).relu(), F32, 1e-5)


def test_offsets_that_are_zero_or_wild(device):
    x = torch.tensor([[[1.0, math.inf, 3.0, 4.0, 5.0, 6.0]]])
    offset = torch.zeros(2, 1, 6)
    offset[1] = torch.tensor([0, 1, math.inf, -1e30, math.nan, 0.5])
    given = (x, torch.ones(1, 1, 1, 1), offset, torch.ones(1, 1, 6))
    actual = ad.ops.deform_conv(*(put(t, device) for t in given))
    assert_equal(actual, torch.tensor([[[1, 3, 0, 0, math.nan, 3]]]))


def test_empty_shapes(device):
    weight, bias = ad.zeros(4, 0, 3, device=device), put(torch.arange(4.0), device)
    x, expected = ad.zeros(2, 0, 5, device=device), torch.arange(4.0)[:, None]
    assert_equal(x.conv1d(weight, bias), expected.expand(2, 4, 3))
    assert_equal(x.conv_transpose1d(weight.transpose(0, 1), bias), expected.expand(2, 4, 7))
    assert ad.zeros(0, 0, 5, device=device).conv1d(weight).shape == (0, 4, 3)


def test_destinations_fakes_tracing_and_capture():
    given = operands(plain((5, 6), (3, 3)), (1, 4, 4))
    expected = F.conv2d(*doubled(*given), padding=1).relu()
    x, *rest = (put(t, "cpu") for t in given)
    options = {"padding": 1, "activation": "relu"}
    assert (
        ad.Tensor.fake(ad.FakeTensor(x.shape, ad.float32)).conv2d(*rest, **options).shape
        == expected.shape
    )
    with ad.tracing():
        traced = x.conv2d(*rest, **options)
    assert_close(traced, expected, F32)
    captured = ad.capture(lambda x: x.conv2d(*rest, **options))
    captured(ad.zeros_like(x)), captured(ad.zeros_like(x))
    assert_close(captured(x), expected, F32)
    for out in (put(given[0], "cpu", "transposed"), x):
        assert x.conv2d(*rest, **options, out=out) is out
        assert_close(out, expected, F32)


@pytest.mark.full
@pytest.mark.parametrize(
    ("name", "weight", "options"),
    [
        ("conv1d", (5, 3, 3), {"padding": 1}),
        ("conv1d", (3, 1, 3), {"groups": 3}),
        ("conv_transpose1d", (3, 2, 3), {"stride": 2}),
        ("conv_transpose1d", (3, 1, 3), {"groups": 3}),
        ("max_pool1d", None, {"kernel_size": 2}),
        ("adaptive_avg_pool1d", None, {"output_size": 5}),
    ],
)
def test_channels_past_32_bit_offsets(device, name, weight, options):
    x, weights = randn(3, 64, dtype=BF16), [randn(*weight, dtype=BF16)] if weight else []
    actual = getattr(spread(x, device), name)(*(put(w, device) for w in weights), **options)
    assert_close(actual, getattr(F, name)(*doubled(x, *weights), **options), BF16)


@pytest.mark.cuda
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("split", [(1, 64, 64), (8, 8, 16), (64, 1, 1)])
def test_sizes_that_need_several_pieces_on_a_gpu(device, split, dtype):
    check_conv(device, plain((131, 128), (3, 3), padding=1), split, dtype)
    check_conv(device, plain((7, 7), (1, 1)), split, dtype)
    check_transposed(device, plain((128, 128), (4, 4), stride=2, padding=1), split, dtype)


def quantized(weight, scheme):
    if scheme == "channels":
        return weight.quantize(ad.linspace(0.01, 0.02, weight.shape[0], device=weight.device), 3, 0)
    if scheme.startswith("blocks"):
        axis = int(scheme[-1])
        shape = [-(-n // 3) if a == axis else n for a, n in enumerate(weight.shape)]
        scales = put(randn(*shape).abs() / 50 + 0.01, weight.device)
        return weight.quantize(scales, None, axis, block_size=3)
    return weight.quantize_to_scheme(scheme)


@pytest.mark.parametrize(
    ("rank", "scheme", "dtype"),
    sweep(
        [(1, "channels", F32), (2, "channels", F32), (3, "channels", F32)],
        [1, 2, 3],
        ["channels", "int8", "fp8_e4m3", "blocks0", "blocks1"],
        [F32, BF16, torch.float64],
    ),
)
@pytest.mark.usefixtures("small_pieces")
def test_quantized_weights(device, rank, scheme, dtype):
    g, split = plain((3,) * rank, (2,) * rank, padding=1), (2, 8 // rank, 8)
    g.dilation, zeros = [2] * rank, [0] * rank
    for transposed in (False, True):
        x, weight, bias = operands(g, split, dtype, transposed)
        weight = quantized(put(weight.float(), "cpu"), scheme)
        wide = doubled(x, get(weight.dequantize()).to(dtype), bias)
        given = (put(x, device), weight.to(device), put(bias, device), 1, 1)
        if transposed:
            expected, options = torch_transposed(*wide, g, zeros, 2), (0, 2, 2)
        else:
            expected, options = torch_conv(*wide, g, 2), (2, 2)
        for suffix in ("", f"{rank}d"):
            function = getattr(ad.ops, f"qconv{'_transpose' * transposed}{suffix}_woq")
            assert_close(
                function(*given, *options, activation="relu"), expected.relu(), dtype, 4e-6
            )


@pytest.mark.parametrize(
    ("scheme", "dtype", "transposed"),
    sweep(
        [("q8_0", F32, False), ("q8_0", F32, True)],
        NAMED_SCHEMES,
        [F32, BF16],
        [False, True],
    ),
)
@pytest.mark.usefixtures("small_pieces")
def test_blocks_that_run_over_channels_and_taps(device, scheme, dtype, transposed):
    """In a transposed convolution, panels start and end inside blocks."""
    g, length = plain((3,), (3,), padding=1), max(NAMED_SCHEMES[scheme].block_size, 32)
    x, weight, bias = operands(
        g, (2, 2, length) if transposed else (2, length, 2), dtype, transposed
    )
    stored = put(weight, "cpu")
    values = get(stored.flatten(1).quantize_to_scheme(scheme).dequantize()).reshape(weight.shape)
    wide = doubled(x, values.to(dtype), bias)
    given = (
        put(x, device),
        stored.quantize_to_scheme(scheme, axis=1).to(device),
        put(bias, device),
    )
    if transposed:
        actual = ad.ops.qconv_transpose1d_woq(*given, padding=1, groups=2)
        expected = torch_transposed(*wide, g, [0], 2)
    else:
        actual, expected = ad.ops.qconv1d_woq(*given, padding=1, groups=2), torch_conv(*wide, g, 2)
    assert_close(actual, expected, dtype, 4e-6)


@pytest.mark.parametrize("scheme", ["channels", "int4_g32"])
@pytest.mark.usefixtures("small_pieces")
def test_a_deformable_convolution_with_a_quantized_weight(scheme):
    g = plain((3, 4), (2, 2))
    (x, weight, bias), (offset, mask) = operands(g, (2, 64, 2)), deformation(g, 1)
    packed = quantized(put(weight, "cpu"), scheme)
    wide = doubled(x, get(packed.dequantize()), offset, mask, bias)
    actual = ad.ops.qdeform_conv_woq(x, packed, offset, mask, bias, groups=2, activation="relu")
    assert_close(actual, deformed(*wide, g, 2).relu(), F32)


X, W, OFFSET = ad.zeros(1, 4, 5, 5), ad.zeros(4, 4, 3, 3), ad.zeros(1, 18, 3, 3)
INTEGERS = ad.zeros(1, 1, 3, dtype=ad.int64)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: X.conv1d(W), ValueError, "conv1d: weight must have .* 1 of taps"),
        (lambda: X.conv2d(W[:, :, :0]), ValueError, "not empty"),
        (lambda: X[0, 0].conv2d(W), ValueError, r"x must have shape \[N, C, H, W\]"),
        (lambda: X.conv2d(W[:, :3]), ValueError, "takes 3 channels"),
        (lambda: X.conv2d(W, groups=3), ValueError, "groups is 3"),
        (lambda: X.conv2d(W, groups=0), ValueError, "groups must be positive"),
        (lambda: X.conv2d(W, ad.zeros(3)), ValueError, r"bias must have shape \(4,\)"),
        (lambda: X.conv2d(W, stride=0), ValueError, "stride must be from 1"),
        (lambda: X.conv2d(W, stride=1 << 70), ValueError, "stride must be from 1"),
        (lambda: X.conv2d(W, stride=1.5), TypeError, "stride must be an int"),
        (lambda: X.conv2d(W, padding=-1), ValueError, "padding must be from 0"),
        (lambda: X.conv2d(W, padding=[1, 1, 1]), ValueError, "padding must have one entry"),
        (lambda: X.conv2d(W, padding="full"), ValueError, "'same' or 'valid'"),
        (lambda: X.conv2d(W, None, 2, "same"), ValueError, "needs a stride of 1"),
        (lambda: X.conv2d(W, dilation=3), ValueError, r"spans \(7, 7\) does not fit"),
        (lambda: X.conv2d(W, activation="swiglu"), ValueError, "activation must be"),
        (lambda: X.conv2d(ad.zeros(W.shape, dtype=ad.float16)), TypeError, "weight is float16"),
        (lambda: INTEGERS.conv1d(INTEGERS, activation="relu"), TypeError, "needs floating"),
        (lambda: X.conv(W, None, 1, 1, 1, 1, "wrap"), ValueError, "mode must be"),
        (lambda: X.conv(W, None, 1, 5, 1, 1, "reflect"), ValueError, "allows at most 4"),
        (lambda: X.conv_transpose2d(W, output_padding=1), ValueError, "output_padding must be"),
        (lambda: X.conv_transpose2d(W, padding=4), ValueError, "leaves no result"),
        (lambda: X.deform_conv(W, OFFSET[:, 1:]), ValueError, "offset must have shape"),
        (lambda: X.deform_conv(W, OFFSET, OFFSET), ValueError, "mask must have shape"),
        (lambda: X.deform_conv(W, OFFSET, offset_groups=3), ValueError, "offset_groups must"),
        (lambda: X.qconv2d_woq(W), TypeError, "weight must be a QTensor"),
        (lambda: X.qconv2d_woq(W.flatten(1).quantize(1.0)), ValueError, "2 of taps"),
        (lambda: X.qconv_woq(W.quantize(1.0), compute_mode="x"), ValueError, "compute_mode must"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()
