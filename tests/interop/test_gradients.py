"""The backwards on our own tensors, against PyTorch's autograd in double precision."""

import inspect
import random

import pytest
import torch

import adapter as ad
from adapter._core.formula import ACTIVATIONS
from interop._gradients import BACKWARDS
from tests.interop.gradient_cases import CASES, case, einsum, named
from tests.support import RELATIVE, assert_equal, get, put, randn, sweep


def backward(case, operands, incoming, device="cpu", layout="dense", needed=None):
    """It also checks that nothing is written, and that no two tensors share memory."""
    tensors = {name: put(x, device, layout) for name, x in operands.items()}
    passed = [put(x, device, layout) for x in incoming]
    declared = inspect.signature(getattr(ad.ops, case.op)).parameters
    arguments = {name: p.default for name, p in declared.items() if name not in ("out", "operands")}
    for name, x in case.options.items():
        arguments[name] = put(x, device) if isinstance(x, torch.Tensor) else x
    arguments |= {"operands": (*tensors.values(),)} if case.op == "einsum" else tensors
    gradients = BACKWARDS[case.op]((*passed,), frozenset(needed or operands), **arguments)
    given = [*tensors.values(), *passed]
    for after, before in zip(given, [*operands.values(), *incoming], strict=True):
        assert_equal(after, before)
    addresses = [x.storage().data_ptr() for x in (*gradients.values(), *given) if x.numel()]
    assert len(set(addresses)) == len(addresses)
    assert all(x.is_contiguous() for x in gradients.values())
    return {name: get(x) for name, x in gradients.items()}


def check(case, operands, incoming, *where, needed=None):
    """A gradient is a sum of terms that may have been rounded, so its error goes by their size."""
    actual = backward(case, operands, incoming, *where, needed=needed)
    expected = case.expected(operands, incoming)
    assert actual.keys() == set(needed or operands)
    for name, gradient in actual.items():
        assert gradient.dtype == operands[name].dtype
        unit = max(RELATIVE[x.real.dtype] for x in (gradient, incoming[0]))
        largest = expected[name].abs().max().item() if gradient.numel() else 0
        torch.testing.assert_close(
            gradient.to(expected[name].dtype),
            expected[name],
            rtol=unit,
            atol=unit * max(largest, 1),
            msg=lambda text, name=name: f"{name}: {text}",
        )


def check_drawn(case, dtype, *where, needed=None):
    check(case, case.operands(dtype), case.incoming(dtype), *where, needed=needed)


def test_every_backward_has_a_case():
    assert {each.op for each in CASES.values()} == BACKWARDS.keys()


@pytest.mark.parametrize("case", named(CASES))
def test_float32(case):
    check_drawn(case, torch.float32)


@pytest.mark.parametrize("case", named(["rms", "swiglu", "linear", "rotary"]))
def test_bfloat16(device, case):
    check_drawn(case, torch.bfloat16, device)


@pytest.mark.full
@pytest.mark.parametrize("case", named(CASES))
@pytest.mark.parametrize(
    ("dtype", "layout"), [(torch.float16, "transposed"), (torch.float32, "stepped")]
)
def test_other_layouts(device, case, dtype, layout):
    check_drawn(case, dtype, device, layout)


@pytest.mark.parametrize("case", named(["rms gated", "rms added", "swiglu apart", "linear"]))
def test_each_gradient_alone(case):
    for name in case.shapes:
        check_drawn(case, torch.float32, needed=[name])


@pytest.mark.parametrize("case", named(["linear"], ["linear", "linear gated", "layer", "group"]))
def test_16_bit_weights_beside_float32(case):
    operands = case.operands(torch.bfloat16)
    check(case, operands | {"x": operands["x"].float()}, case.incoming(torch.float32))


@pytest.mark.parametrize("activation", [*ACTIVATIONS])
def test_activations_at_their_kinks_and_far_out(activation):
    x = torch.tensor([-1e4, -90, -20, -3, -1, -1e-3, 0, 0.5, 3, 6, 19, 21, 90, 1e4])[:, None]
    call = case("linear", activation=activation)
    operands, incoming = {"x": x, "weight": torch.ones(1, 1)}, [torch.ones_like(x)]
    actual = backward(call, operands, incoming, needed=["x"])["x"]
    expected = call.expected(operands, incoming)["x"]
    torch.testing.assert_close(actual.double(), expected, rtol=2e-6, atol=2e-6)


def test_a_clamp_passes_the_gradient_at_its_limit():
    x = torch.tensor([[2.0, 2.0, 3.0, 2.0, -2.0, -3.0]] * 2)
    check(case("swiglu", limit=2.0), {"x": x}, [randn(2, 3)])


def test_a_large_mean_costs_no_accuracy():
    call = CASES["layer"]
    operands = call.operands(torch.float32)
    check(call, operands | {"x": operands["x"] + 1e6}, call.incoming(torch.float32))


def test_dead_tokens_cannot_spoil_the_tables():
    call = CASES["packed lookup"]
    operands = call.operands(torch.float32)
    operands["x"][[1, 5]] = torch.nan
    check(call, operands, call.incoming(torch.float32))


@pytest.mark.parametrize("case", named(["einsum"], ["einsum", "einsum lone labels", "linear"]))
def test_complex_operands(case):
    def as_complex(x):
        return torch.complex(x, x.flip(-1) + 1)

    operands = {name: as_complex(x) for name, x in case.operands(torch.float32).items()}
    check(case, operands, [*map(as_complex, case.incoming(torch.float32))])


def test_a_real_operand_beside_a_complex_one():
    x, y = randn(3), torch.complex(randn(3, seed=1), randn(3, seed=2))
    operands = {"operands[0]": x, "operands[1]": y}
    check(einsum("i,i->i"), operands, [y.flip(0)])


@pytest.mark.parametrize(("seed",), sweep([(0,), (1,)], range(60)))
def test_random_equations(seed):
    draw = random.Random(seed)
    sizes = {label: draw.choice([1, 2, 3, 4]) for label in "abcd"}
    terms = ["".join(draw.choices("abcd", k=draw.randint(0, 3))) for _ in range(draw.randint(1, 4))]
    labels = sorted(set("".join(terms)))
    output = "".join(draw.sample(labels, draw.randint(0, len(labels))))
    shapes = []
    for term in terms:
        own = {label: size if draw.random() < 0.8 else 1 for label, size in sizes.items()}
        shapes.append([own[label] for label in term])
    check_drawn(einsum(f"{','.join(terms)}->{output}", *shapes), torch.float64)
