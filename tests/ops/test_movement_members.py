"""The movement family beside PyTorch's ops of the same meaning."""

import re

import numpy as np
import pytest
import torch

import adapter as ad
from tests.support import LAYOUTS, assert_equal, get, put, quick_on_cpu, randn, sweep

THEIRS = {
    "atleast_1d": torch.atleast_1d,
    "atleast_2d": torch.atleast_2d,
    "atleast_3d": torch.atleast_3d,
    "fill_diagonal": lambda x, *arguments: x.clone().fill_diagonal_(*arguments),
    "split_by_size": torch.split,
}
VIEWS = [
    *((f"atleast_{n}d", shape) for n in (1, 2, 3) for shape in [(), (2,), (2, 3), (2, 3, 4)]),
    *(("t", shape) for shape in [(), (2,), (2, 3)]),
    ("broadcast_to", (3, 1), (2, 3, 4)),
    ("unflatten", (2, 6), -1, (3, -1)),
    *(("diagonal", (3, 2, 4), offset, 2, 0) for offset in (-5, -1, 0, 2)),
    ("chunk", (13,), 6),
    ("chunk", (2, 0), 3, 1),
    ("split", (2, 5), 2, -1),
    ("split", (5,), [1, 0, 4]),
    ("split_by_size", (5,), 9),
    ("split_by_size", (0,), 0),
    ("split_with_sizes", (0,), []),
]
COPIES = [
    ("flip", (3, 4), [0, -1]),
    ("flip", (), [0]),
    ("fliplr", (3, 4)),
    ("flipud", (3, 4)),
    *(("rot90", (3, 4), k, [1, 0]) for k in (-1, 0, 2, 5)),
    ("roll", (3, 4), -5),
    ("roll", (3, 4), [1, 6, 1], [0, 1, -2]),
    ("roll", (0, 4), 1, 0),
    ("repeat", (3, 4), [2, 1, 1]),
    ("repeat", (4,), [0, 2]),
    ("repeat", (), []),
    ("tile", (3, 4), [2]),
    ("repeat_interleave", (3, 4), 2, 0),
    ("repeat_interleave", (3, 4), 2),
    ("diag", (3,), -1),
    ("diag", (3, 4), 2),
    ("diag_embed", (2, 3), 1, 2, 0),
    *(("fill_diagonal", shape, 7.0, True) for shape in [(7, 3), (9, 3), (2, 4), (3, 3, 3)]),
    ("fill_diagonal", (7, 3), 7.0),
    *((name, (3, 4), offset) for name in ("tril", "triu") for offset in (-9, -1, 0, 2, 2**40)),
    ("tril", (2, 0)),
]


def theirs(name, x, *arguments):
    return (THEIRS.get(name) or getattr(torch.Tensor, name))(x, *arguments)


@pytest.mark.parametrize("case", VIEWS, ids=str)
def test_views(case):
    name, shape, *arguments = case
    values = randn(*shape)
    x = ad.from_dlpack(values)
    ours, expected = getattr(x, name)(*arguments), theirs(name, values, *arguments)
    if isinstance(expected, torch.Tensor):
        ours, expected = [ours], [expected]
    assert type(ours) is (tuple if name == "split" else list)
    for piece, wanted in zip(ours, expected, strict=True):
        assert_equal(piece, wanted)
        assert piece.data_ptr() == wanted.data_ptr() or not wanted.numel()


@pytest.mark.parametrize(
    ("dtype", "layout"),
    sweep([(torch.float32, "dense")], [torch.float32], LAYOUTS)
    + sweep([], [torch.bfloat16, torch.int64, torch.bool, torch.complex64], ["dense"]),
)
@pytest.mark.parametrize("case", COPIES, ids=str)
@quick_on_cpu
def test_copies(device, case, dtype, layout):
    name, shape, *arguments = case
    values = (4 * randn(*shape)).round().to(dtype)
    x = put(values, device, layout)
    ours = getattr(x, name)(*arguments)
    assert_equal(ours, theirs(name, values, *arguments))
    assert ours.is_contiguous() and (ours.data_ptr() != x.data_ptr() or not x.numel())


def test_other_ways_to_give_the_arguments():
    values = randn(2, 3)
    x = ad.from_dlpack(values)
    for flipped in (x.flip(0, 1), x.flip(dims=[0, 1]), x.flip([]), x.flip(None)):
        assert_equal(flipped, values.flip(0, 1))
    for repeated in (x.repeat(2, 1), x.repeat(sizes=(2, 1)), x.repeat(ad.tensor([2, 1]))):
        assert_equal(repeated, values.repeat(2, 1))
    assert_equal(x.roll(1, None), values.roll(1))
    assert_equal(x.roll(1, dim=1), values.roll(1, 1))
    assert_equal(x.tile(dim=2), values.tile(2))
    assert_equal(x.flip(dim=1), values.flip(1))
    assert_equal(x.rot90(dim=[1, 0]), values.rot90(1, [1, 0]))
    assert_equal(x.shrink([None, (-2, None)]), values[:, -2:])
    elsewhere = ad.Tensor.fake(ad.FakeTensor((1, 2, 3), device="cuda:7"))
    assert_equal(x.expand_as(elsewhere), values[None])
    assert_equal(x.T.reshape_as(elsewhere), values.T.reshape(1, 2, 3))


def test_shrink_is_a_view_of_the_ranges():
    values = randn(4, 5, 6)
    x = put(values, "cpu")
    part = x.shrink([(1, 3), None, (-4, 9)])
    assert_equal(part, values[1:3, :, -4:])
    assert part.data_ptr() == x[1, 0, 2].data_ptr()


def test_a_tensor_of_one_element_stands_for_a_size():
    x, two = ad.ones(4), ad.tensor([2])
    assert (x.pad([two, 1]).shape, x.repeat(two, 1).shape) == ((7,), (2, 4))
    assert (len(x.chunk(two)), x.narrow(0, 1, two).shape, x[:two].shape) == (2, (2,), (2,))


def test_a_roll_of_many_axes_and_into_a_strided_destination():
    values = randn(2, 2, 2, 2, 3)
    assert_equal(ad.ops.roll(values, [1] * 5, [*range(5)]), values.roll([1] * 5, [*range(5)]))
    x = ad.arange(6.0).reshape(2, 3).T
    assert ad.ops.roll(x, 1, out=x) is x
    assert x.tolist() == np.roll(np.arange(6).reshape(2, 3).T, 1).tolist()


@pytest.mark.parametrize(
    ("name", "argument"), [("tril_", 1), ("triu_", 1), ("fill_diagonal_", 7.0)]
)
@quick_on_cpu
def test_in_place_forms_write_through_a_view(device, name, argument):
    values = torch.full((5, 6), float("nan"))
    whole = put(values, device)
    part = whole[1:4, :4]
    assert getattr(part, name)(argument) is part
    getattr(values[1:4, :4], name)(argument)
    assert_equal(whole, values)
    with pytest.raises(ValueError, match=f"{name}: x cannot be written"):
        getattr(whole[:1].expand(2, 6), name)(argument)


def test_squeeze_and_unsqueeze_in_place_change_only_that_tensor():
    x = ad.arange(3.0).reshape(1, 3, 1)
    view = x[...]
    assert x.squeeze_(0) is x and x.shape == (3, 1)
    with ad.tracing():
        doubled = x * 2
        assert x.squeeze_().unsqueeze_(0).shape == (1, 3)
        doubled.unsqueeze_(0)
    assert get(doubled).tolist() == [[[0.0], [2.0], [4.0]]] and view.shape == (1, 3, 1)
    with pytest.raises(RuntimeError, match="squeeze_: cannot be captured"):
        ad.capture(lambda y: y.squeeze_())(x)


BAD_CALLS = [
    (lambda x: x[None].t(), ValueError, "t: x must have shape"),
    (lambda x: x.unflatten(1, (2, -1)), ValueError, "unflatten: sizes (2, -1) do not fit"),
    (lambda x: x.shrink([None]), ValueError, "shrink: ranges (None,) must hold"),
    (lambda x: x.split([1, 2]), ValueError, "split: sizes (1, 2) must be at least 0 and sum to 2"),
    (lambda x: x.split_by_size(0), ValueError, "split_by_size: chunk_size must be at least 1"),
    (lambda x: x.chunk(0), ValueError, "chunk: num_chunks must be at least 1; got 0"),
    (lambda x: x.flip(0, -2), ValueError, "flip: dims names an axis twice"),
    (lambda x: x[0].fliplr(), ValueError, "fliplr: x has shape (3,)"),
    (lambda x: x.rot90(1, [0]), ValueError, "rot90: dims must name two axes"),
    (lambda x: x.roll([1, 2]), ValueError, "roll: shifts (1, 2)"),
    (lambda x: x.repeat(2), ValueError, "repeat: sizes (2,) must have an entry"),
    (lambda x: x.tile(-1), ValueError, "tile: dims must not be negative"),
    (lambda x: x.repeat_interleave(-1), ValueError, "repeat_interleave: repeats must be at least"),
    (lambda x: x.repeat_interleave(2, 0, 5), ValueError, "repeat_interleave: output_size is 5"),
    (lambda x: x.diagonal(0, 1, -1), ValueError, "diagonal: (dim1, dim2) names an axis twice"),
    (lambda x: x.diag_embed(0, 3), IndexError, "diag_embed: dim1 is 3"),
    (lambda x: x[0].tril(), ValueError, "tril: x must have shape"),
    (lambda x: x[None].fill_diagonal(1), ValueError, "fill_diagonal: x must be a matrix"),
    (
        lambda x: x.fill_diagonal_(1, device="cuda:7"),
        ValueError,
        "fill_diagonal_: device is cuda:7",
    ),
    (lambda x: x.meshgrid(), ValueError, "meshgrid: tensors[0] must have shape"),
    (lambda x: x.rearrange("a -> a"), ValueError, "rearrange: "),
    (lambda x: ad.ops.squeeze_(np.ones(1)), TypeError, "squeeze_: x must be a Tensor"),
]


@pytest.mark.parametrize(("call", "kind", "message"), BAD_CALLS)
def test_bad_arguments(call, kind, message):
    with pytest.raises(kind, match=f"^{re.escape(message)}"):
        call(ad.ones(2, 3))
