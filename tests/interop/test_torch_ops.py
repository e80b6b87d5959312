"""The ops as PyTorch sees them: registered, differentiated, compiled and autocast."""

import re
import runpy

import pytest
import torch
import torch.nn.functional as F
from torch._subclasses import FakeTensorMode
from torch.autograd import forward_ad

import adapter as ad
import interop
from interop import ops
from interop._gradients import BACKWARDS
from interop.ops._signatures import leaves
from interop.ops._torch_library import SLOTS
from tests.interop.gradient_cases import CASES, FORMULAS, as_tuple, named
from tests.interop.op_examples import calls_of, copied
from tests.support import ROOT, randn, run_python, sweep

X, WEIGHT = randn(3, 8), randn(4, 8)
BACKENDS = ["aot_eager", "inductor"]


@pytest.fixture(autouse=True)
def nothing_compiled():
    torch._dynamo.reset()


def compiled(function, backend="aot_eager", **options):
    return torch.compile(function, fullgraph=True, backend=backend, **options)


def learned(x):
    return x.clone().requires_grad_()


def function_of(case):
    """The case's call, as a function of its random operands."""
    op = getattr(ops, case.op)
    if case.op == "einsum":
        return lambda *operands: op(case.options["equation"], *operands)
    return lambda *operands: op(**dict(zip(case.shapes, operands)), **case.options)  # noqa: B905


def opcheck(name, call, monkeypatch):
    """On the arguments that the call hands the dispatcher."""
    packet, seen = getattr(torch.ops.adapter, name), []
    with monkeypatch.context() as patch:
        patch.setattr(torch.ops.adapter, name, lambda *given: seen.append(given) or packet(*given))
        patch.setattr("interop.ops._torch_calls._is_traced", lambda tensors: not seen)
        with torch.autograd.forward_ad.dual_level():  # No plan is used in this scope.
            call()
    allclose = torch.allclose  # opcheck looks for writes with it, but it takes no float8.
    monkeypatch.setattr(
        torch, "allclose", lambda a, b, **how: allclose(a.double(), b.double(), **how)
    )
    assert set(torch.library.opcheck(packet.default, seen[0]).values()) == {"SUCCESS"}


@pytest.mark.parametrize(("name",), sweep([("qlinear_woq",), ("causal_conv_update",)], SLOTS))
def test_opcheck(name, monkeypatch):
    given, keywords = copied(calls_of(name)[0], interop.to_torch)
    opcheck(name, lambda: getattr(ops, name)(*given, **keywords), monkeypatch)


@pytest.mark.parametrize("case", named(["rms", "einsum"]))
def test_opcheck_with_gradients(case, monkeypatch):
    operands = map(learned, case.operands(torch.float32).values())
    opcheck(case.op, lambda: function_of(case)(*operands), monkeypatch)


@pytest.mark.parametrize("case", named(["rms", "layer", "swiglu", "linear", "einsum", "rotary"]))
@pytest.mark.filterwarnings("ignore:Input #.* is not a double precision")
def test_gradcheck(case):
    """Rotary takes no float64, so its differences need a longer step."""
    dtype, steps = torch.float64, {}
    if "rotary" in case.op:
        dtype, steps = torch.float32, {"eps": 1e-3, "atol": 2e-3}
    operands = [*map(learned, case.operands(dtype).values())]
    assert torch.autograd.gradcheck(function_of(case), operands, **steps)


def check_gradients(case, function):
    operands, incoming = case.operands(torch.float32), case.incoming(torch.float32)
    inputs = [*map(learned, operands.values())]
    results = as_tuple(function(*inputs))
    wide = {name: x.double() for name, x in operands.items()}
    expected = [*as_tuple(FORMULAS[case.op](**wide, **case.options))]
    expected += case.expected(operands, incoming).values()
    actual = [*results, *torch.autograd.grad(results, inputs, incoming)]
    torch.testing.assert_close([x.double() for x in actual], expected, rtol=2e-5, atol=2e-5)


@pytest.mark.parametrize(
    "case", named(["rms", "layer", "batch", "swiglu apart", "linear", "einsum", "rotary lookup"])
)
def test_autograd_follows_the_formula(case):
    check_gradients(case, function_of(case))


@pytest.mark.parametrize(("name", "backend"), sweep([("rms added", "aot_eager")], CASES, BACKENDS))
def test_compiled_autograd_follows_the_formula(name, backend):
    check_gradients(CASES[name], compiled(function_of(CASES[name]), backend))


@pytest.mark.parametrize(
    ("name", "backend"),
    sweep([(name, "aot_eager") for name in ("attention", "moe", "ssd_update")], SLOTS, BACKENDS),
)
def test_a_registered_op_compiles_whole(name, backend):
    op = getattr(ops, name)
    for call in calls_of(name):
        torch._dynamo.reset()
        ours, theirs = copied(call), copied(call, interop.to_torch)
        expected = getattr(ad.ops, name)(*ours[0], **ours[1]), ours
        function = compiled(lambda given, keywords: op(*given, **keywords), backend, dynamic=True)
        for a, b in zip(leaves((function(*theirs), theirs)), leaves(expected), strict=True):
            if isinstance(a, torch.Tensor):
                torch.testing.assert_close(a, interop.to_torch(b), rtol=0, atol=0, equal_nan=True)


def test_one_graph_serves_other_sizes_and_other_quantized_weights():
    def block(x, codes):
        y = ops.swiglu(ops.qlinear_woq(ops.rms_norm(x, 8, eps=1e-5), codes))
        return ops.einsum("ij,kj->ik", y, y)

    function = compiled(block, dynamic=True)
    for rows in (3, 5, 9):
        x, codes = randn(rows, 8), ops.quantize_to_scheme(randn(4, 8, seed=rows), "int8")
        weight = interop.to_torch(codes.dequantize())
        gate, up = F.linear(F.rms_norm(x, [8], eps=1e-5), weight).chunk(2, -1)
        y = F.silu(gate) * up
        with torch.compiler.set_stance("default" if rows == 3 else "fail_on_recompile"):
            torch.testing.assert_close(function(x, codes), y @ y.T, rtol=1e-4, atol=1e-4)


def test_out_is_written_in_a_graph():
    out = torch.empty(3, 4)
    compiled(lambda x, out: ops.linear(x, WEIGHT, out=out))(X, out)
    torch.testing.assert_close(out, X @ WEIGHT.T)


def test_another_op_runs_between_graphs():
    def function(x):
        return ops.flip(x * 2, 0) + 1

    assert torch.equal(torch.compile(function, backend="eager")(X), (X * 2).flip(0) + 1)
    torch._dynamo.reset()
    with pytest.raises(Exception, match="the op is not registered"):
        compiled(function)(X)


@pytest.mark.full
def test_an_ops_first_use_may_be_in_a_graph():
    script = """
import torch, interop
function = torch.compile(lambda x: interop.ops.softmax(x), fullgraph=True, backend="aot_eager")
print(function(torch.zeros(2)).tolist())
"""
    assert run_python("-c", script).stdout == "[0.5, 0.5]\n"


@pytest.mark.filterwarnings("ignore:.*torch.jit.trace.*:DeprecationWarning")
@pytest.mark.filterwarnings("error::torch.jit.TracerWarning")
def test_other_tracers_see_the_op():
    class Block(torch.nn.Module):
        def forward(self, x):
            return ops.softmax(x)

    ops.softmax(X)  # Now there is a plan.
    for traced in (torch.export.export(Block(), (X,)).module(), torch.jit.trace(Block(), X)):
        torch.testing.assert_close(traced(X * X), torch.softmax(X * X, -1))
    assert ops.softmax(X.to("meta")).is_meta
    with FakeTensorMode(allow_non_fake_inputs=True):
        assert ops.softmax(X).fake_mode
        with pytest.raises(RuntimeError, match="neg: it is not a registered op"):
            ops.neg(X)


@pytest.mark.parametrize("how", [lambda function: function, compiled], ids=["eager", "compiled"])
def test_autocast_lowers_products_and_spares_the_rest(how):
    def ours(x, weight):
        return ops.linear(x, weight), ops.einsum("ij,kj", x, weight), ops.softmax(x)

    weight, theirs = learned(WEIGHT), learned(WEIGHT)
    with torch.autocast("cpu"):
        actual = how(ours)(X, weight)
        expected = F.linear(X, theirs), F.linear(X, theirs), torch.softmax(X, -1)
    torch.testing.assert_close(actual, expected)
    gradients = map(torch.autograd.grad, (actual[0].sum(), expected[0].sum()), (weight, theirs))
    torch.testing.assert_close(*gradients)


def test_autocast_without_a_gradient():
    ops.linear(X, WEIGHT)  # Now there is a plan.
    with torch.autocast("cpu"):
        for weight in (WEIGHT, WEIGHT.numpy(), ad.from_dlpack(WEIGHT)):
            torch.testing.assert_close(ops.linear(X, weight), F.linear(X, WEIGHT))
        assert ops.linear(X.double(), WEIGHT.double()).dtype == torch.float64
        for_numpy = torch.from_numpy(ops.linear(X.numpy(), WEIGHT))
    torch.testing.assert_close(for_numpy, X @ WEIGHT.T)


def test_every_other_op_refuses_to_drop_a_gradient():
    for name in sorted({*ad.ops.__all__} - {*BACKWARDS, "squeeze_", "unsqueeze_"}):
        op = getattr(ops, name)
        required = op.__code__.co_argcount - len(op.__defaults__ or ())
        keywords = op.__code__.co_varnames[op.__code__.co_argcount :]
        keywords = {*keywords[: op.__code__.co_kwonlyargcount]} - {*(op.__kwdefaults__ or ())}
        with pytest.raises(RuntimeError, match=f"^{name}: an argument requires a gradient"):
            op(*[learned(X)] * required, **dict.fromkeys(keywords))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: ops.rms_norm(x, 8, out=X.clone()), "out= has no backward"),
        (lambda x: ops.rms_norm(X, 8, out=x), "out= has no backward"),
        (lambda x: ops.swiglu(X, alpha=x.sum()), "alpha requires a gradient"),
        (lambda x: ops.rms_norm(X, 8, eps=x.sum()), "eps requires a gradient"),
        (lambda x: ops.linear(X.numpy(), x), "the first array must be a torch.Tensor"),
        (lambda x: ops.stack(torch.aminmax(x)), "stack: an argument requires a gradient"),
        (lambda x: compiled(ops.softmax)(x), "softmax: an argument requires a gradient"),
    ],
)
def test_a_gradient_that_cannot_be_given_is_refused(call, message):
    with pytest.raises(Exception, match=message):
        call(learned(X))


def test_forward_mode_and_second_derivatives_are_refused():
    ops.rms_norm(X, 8)  # Now there is a plan.
    with forward_ad.dual_level(), pytest.raises(RuntimeError, match="no forward mode"):
        ops.rms_norm(forward_ad.make_dual(X, X), 8)
    x = learned(X)
    (gradient,) = torch.autograd.grad(ops.rms_norm(x, 8).sum(), x, create_graph=True)
    with pytest.raises(RuntimeError, match="rms_norm_backward"):
        gradient.sum().backward()


def test_gradients_beside_numbers_and_other_libraries_arrays():
    x = learned(X)
    ops.linear(ops.einsum(",ij->ij", [2.0, x]), WEIGHT.numpy()).sum().backward()
    torch.testing.assert_close(x.grad, 2 * WEIGHT.sum(0).expand(3, 8))


def test_a_result_may_be_changed_but_not_a_saved_operand():
    x, weight = learned(X), WEIGHT.clone()
    loss = ops.linear(x, weight).mul_(2).sum()
    torch.testing.assert_close(
        torch.autograd.grad(loss, x, retain_graph=True)[0], 2 * WEIGHT.sum(0).expand(3, 8)
    )
    ops.add_(weight, 1.0)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize(("backend",), sweep([("aot_eager",)], BACKENDS))
def test_the_example(backend, capsys):
    runpy.run_path(str(ROOT / "examples/torch_compile.py"))["main"](backend)
    errors = re.findall(r"by ([\d.e+-]+)", capsys.readouterr().out)
    assert len(errors) == 4 and max(map(float, errors)) < 1e-4
