"""Each op as every library spells it, with the arithmetic that it takes."""

from __future__ import annotations

import difflib
import functools
import importlib
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import opt_einsum

from adapter import ops
from adapter.ops._equation import parse

from .. import machine

Shapes = Sequence[tuple[int, ...]]


class Node(NamedTuple):
    """An ONNX node. Inputs are "x0", "x1", ... for operands, and "y0", ... for earlier nodes."""

    op: str
    inputs: Sequence[str]
    attributes: Mapping[str, Any] = {}


class Operation(NamedTuple):
    """A form that is missing leaves its libraries out of the race."""

    ours: Callable[..., Any] | None
    # These take the library first: NumPy or CuPy, and PyTorch.
    formula: Callable[..., Any] | None
    torch: Callable[..., Any] | None
    # From the number of results.
    flops: Callable[[int], float]
    onnx: Sequence[Node] = ()
    # These take nvmath's module and the operands, and give an object to plan and execute.
    nvmath: Callable[..., Any] | None = None
    family: str = ""
    # The elements of the largest intermediate result, where the plain formula makes one.
    scratch: int = 0


# Each builder takes the operands' shapes and then the options, and has names for the usual shapes.
Builder = Callable[..., Operation]
CATALOG: dict[str, tuple[Builder, list[str]]] = {}


def _entry(name: str, *shapes: str) -> Callable[[Builder], Builder]:
    return lambda build: CATALOG.setdefault(name, (build, list(shapes)))[0]


def find(op: str) -> tuple[Builder, list[str]]:
    if "->" in op or "," in op:
        terms = "".join(op.split()).partition("->")[0].split(",")
        return functools.partial(_einsum, op), [] if "." in op else [",".join(x) for x in terms]
    if op.lower() in CATALOG:
        return CATALOG[op.lower()]
    if op.lower() in ops.__all__ and not op.endswith("_"):
        return functools.partial(_namesake, op.lower()), []
    close = difflib.get_close_matches(op.lower(), [*CATALOG, *ops.__all__], 1)
    hint = f"did you mean {close[0]!r}?" if close else f"some are {', '.join(CATALOG)}"
    raise ValueError(f"{op!r} is neither an op nor an einsum equation such as 'ij,jk->ik'; {hint}")


def of_formula(formula: Callable[..., Any], shapes: Shapes, **options: Any) -> Operation:
    """The caller's own op, which no library has."""
    return Operation(None, lambda _, *xs: formula(*xs, **options), None, _per_element(shapes, 1))


def _per_element(shapes: Shapes, operations: int) -> Callable[[int], float]:
    return lambda results: operations * max(results, *map(math.prod, shapes))


def _node(op: str, shapes: Shapes, **attributes: Any) -> list[Node]:
    return [Node(op, [f"x{index}" for index in range(len(shapes))], attributes)]


@_entry("bmm", "b,m,k", "b,k,n")
@_entry("mm", "m,k", "k,n")
@_entry("matmul", "m,k", "k,n")
def _matmul(shapes: Shapes) -> Operation:
    return Operation(
        lambda a, b: ops.matmul(a, b),
        lambda xp, a, b: xp.matmul(a, b),
        lambda torch, a, b: torch.matmul(a, b),
        lambda results: 2 * results * shapes[0][-1],
        _node("MatMul", shapes),
        lambda nvmath, a, b: nvmath.linalg.advanced.Matmul(a, b),
        "product",
    )


@_entry("linear", "m,k", "n,k")
def _linear(shapes: Shapes, activation: str | None = None) -> Operation:
    """A third operand is the bias."""
    if activation not in (None, "relu", "gelu", "silu"):
        raise ValueError(f"activation must be 'relu', 'gelu' or 'silu'; got {activation!r}")

    def formula(xp: Any, x: Any, weight: Any, bias: Any = None) -> Any:
        return x @ weight.T if bias is None else x @ weight.T + bias

    def in_torch(torch: Any, *operands: Any) -> Any:
        y = torch.nn.functional.linear(*operands)
        return getattr(torch.nn.functional, activation)(y) if activation else y

    def in_nvmath(nvmath: Any, x: Any, weight: Any) -> Any:
        return nvmath.linalg.advanced.Matmul(x, weight.T)

    return Operation(
        lambda *operands: ops.linear(*operands, activation=activation),
        None if activation else formula,
        in_torch,
        lambda results: 2 * results * shapes[0][-1],
        _node("Gemm", shapes, transB=1) if len(shapes[0]) == 2 and not activation else (),
        in_nvmath if len(shapes) == 2 and not activation else None,
        "product",
    )


def _einsum(equation: str, shapes: Shapes) -> Operation:
    equation = "".join(equation.split())
    parsed = parse(equation, shapes)
    if len(shapes) == 1 and set(parsed.inputs[0]) == set(parsed.output):
        raise ValueError(f"{equation!r} gives a view; time the op 'copy' with a layout instead")
    # NumPy's own search finds orders that run for minutes.
    path, facts = opt_einsum.contract_path(equation, *shapes, shapes=True)
    kind = {2: "BinaryContraction", 3: "TernaryContraction"}.get(len(shapes))

    def in_nvmath(nvmath: Any, *operands: Any) -> Any:
        return getattr(nvmath.tensor, str(kind))(equation, *operands)

    return Operation(
        lambda *operands: ops.einsum(equation, *operands),
        lambda xp, *operands: xp.einsum(equation, *operands, optimize=["einsum_path", *path]),
        lambda torch, *operands: torch.einsum(equation, *operands),
        lambda _: float(facts.opt_cost),
        _node("Einsum", shapes, equation=equation),
        in_nvmath if kind else None,
        "product" if len(shapes) > 1 else "",
        int(facts.largest_intermediate),
    )


@_entry("attention", "b,h,q,d", "b,h,k,d", "b,h,k,d")
def _attention(shapes: Shapes, causal: bool = False) -> Operation:
    if [len(shape) for shape in shapes] != [4, 4, 4]:
        raise ValueError("attention takes q, k and v, each of [batch, heads, length, features]")
    (batch, heads, queries, width), (_, key_heads, keys, _), _ = shapes
    is_masked = causal and queries > 1
    if is_masked and queries > keys:
        raise ValueError(f"causal attention has {queries} queries, but only {keys} keys")

    def formula(xp: Any, q: Any, k: Any, v: Any) -> Any:
        grouped = q.reshape(batch, key_heads, -1, queries, width)
        scores = grouped @ k[:, :, None].swapaxes(-1, -2) * width**-0.5
        if is_masked:
            scores[..., ~xp.tri(queries, keys, keys - queries, bool)] = -math.inf
        return (_softmax_formula(xp, scores, -1) @ v[:, :, None]).reshape(*q.shape[:-1], -1)

    def in_torch(torch: Any, q: Any, k: Any, v: Any) -> Any:
        mask = None
        if is_masked and queries < keys:  # `is_causal` would align the first query and key.
            biases = importlib.import_module("torch.nn.attention.bias")
            mask = biases.causal_lower_right(queries, keys)
        return torch.nn.functional.scaled_dot_product_attention(
            q, k, v, mask, is_causal=is_masked and mask is None, enable_gqa=key_heads != heads
        )

    seen = keys - (queries - 1) / 2 if is_masked else keys
    return Operation(
        lambda q, k, v: ops.attention(q, k, v, causal=causal),
        formula,
        in_torch,
        lambda results: 2 * seen * (math.prod(shapes[0]) + results),
        () if is_masked and queries < keys else _node("Attention", shapes, is_causal=is_masked),
        family="attention",
        scratch=batch * heads * max(queries * keys, keys * width),
    )


def _softmax_formula(xp: Any, x: Any, dim: int) -> Any:
    weights = xp.exp(x - x.max(dim, keepdims=True))
    return weights / weights.sum(dim, keepdims=True)


@_entry("softmax", "m,n")
def _softmax(shapes: Shapes, dim: int = -1) -> Operation:
    return Operation(
        lambda x: ops.softmax(x, dim),
        lambda xp, x: _softmax_formula(xp, x, dim),
        lambda torch, x: torch.softmax(x, dim),
        _per_element(shapes, 5),
        _node("Softmax", shapes, axis=dim),
    )


def _normalized(xp: Any, x: Any, eps: float) -> Any:
    return x / xp.sqrt((x * x).mean(-1, keepdims=True) + eps)


@_entry("rms_norm", "m,n", "n")
def _rms_norm(shapes: Shapes, eps: float = 1e-5) -> Operation:
    last = shapes[0][-1:]
    return Operation(
        lambda x, weight: ops.rms_norm(x, last, weight, eps=eps),
        lambda xp, x, weight: _normalized(xp, x, eps) * weight,
        lambda torch, x, weight: torch.nn.functional.rms_norm(x, last, weight, eps),
        _per_element(shapes, 4),
        _node("RMSNormalization", shapes, epsilon=eps),
    )


@_entry("layer_norm", "m,n", "n", "n")
def _layer_norm(shapes: Shapes, eps: float = 1e-5) -> Operation:
    last = shapes[0][-1:]

    def formula(xp: Any, x: Any, weight: Any, bias: Any) -> Any:
        return _normalized(xp, x - x.mean(-1, keepdims=True), eps) * weight + bias

    return Operation(
        lambda x, weight, bias: ops.layer_norm(x, last, weight, bias, eps),
        formula,
        lambda torch, x, weight, bias: torch.nn.functional.layer_norm(x, last, weight, bias, eps),
        _per_element(shapes, 7),
        _node("LayerNormalization", shapes, epsilon=eps),
    )


@_entry("swiglu", "m,n", "m,n")
def _swiglu(shapes: Shapes) -> Operation:
    return Operation(
        lambda gate, up: ops.swiglu(gate, up=up),
        lambda xp, gate, up: gate / (1 + xp.exp(-gate)) * up,
        lambda torch, gate, up: torch.nn.functional.silu(gate) * up,
        _per_element(shapes, 5),
        [Node("Sigmoid", ["x0"]), Node("Mul", ["x0", "y0"]), Node("Mul", ["y1", "x1"])],
    )


@_entry("copy", "m,n")
def _copy(shapes: Shapes) -> Operation:
    return Operation(
        lambda x: ops.contiguous(x, force_copy=True),
        lambda xp, x: x.copy(order="C"),
        lambda torch, x: x.clone(memory_format=torch.contiguous_format),
        lambda _: 0,
    )


def _reduction(
    name: str, in_onnx: str, shapes: Shapes, dim: int | Sequence[int] | None = None
) -> Operation:
    every = range(len(shapes[0]))
    axes = tuple(every if dim is None else dim if isinstance(dim, Sequence) else [dim])
    ours = getattr(ops, name)
    return Operation(
        lambda x: ours(x, axes),
        lambda xp, x: getattr(xp, name)(x, axes),
        lambda torch, x: getattr(torch, name)(x, axes),
        _per_element(shapes, 1),
        [Node("Constant", [], {"value_ints": axes}), Node(in_onnx, ["x0", "y0"], {"keepdims": 0})],
    )


def _convolution(
    name: str,
    shapes: Shapes,
    stride: int = 1,
    padding: int = 0,
    dilation: int = 1,
    groups: int = 1,
) -> Operation:
    """A third operand is the bias."""
    options = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    if not all(isinstance(value, int) for value in options.values()):
        raise ValueError(f"each option of {name} is one int for all axes; got {options}")
    ours, rank = getattr(ops, name), len(shapes[0]) - 2
    steps = {"strides": [stride] * rank, "dilations": [dilation] * rank}
    return Operation(
        lambda *operands: ours(*operands, **options),  # type: ignore[arg-type, unused-ignore]
        None,
        lambda torch, *operands: getattr(torch, name)(*operands, **options),
        lambda results: 2 * results * math.prod(shapes[1][1:]),
        _node("Conv", shapes, pads=[padding] * 2 * rank, group=groups, **steps),
        family="product",
        # PyTorch unfolds a float64 image.
        scratch=math.prod(shapes[0]) * math.prod(shapes[-1 if len(shapes) < 2 else 1][2:]),
    )


for _name, _onnx in {"sum": "ReduceSum", "mean": "ReduceMean", "amax": "ReduceMax"}.items():
    _entry(_name, "m,n")(functools.partial(_reduction, _name, _onnx))
for _name, _axes in {"conv1d": "w", "conv2d": "h,w", "conv3d": "d,h,w"}.items():
    _window = ",r" * len(_axes.split(","))
    _entry(_name, f"b,c,{_axes}", f"k,c{_window}")(functools.partial(_convolution, _name))

_IN_NUMPY = {"sub": "subtract", "mul": "multiply", "div": "divide", "neg": "negative"}
_IN_ONNX = "add sub mul div neg abs exp log sqrt sin cos erf tanh sigmoid relu gelu"


def _namesake(name: str, shapes: Shapes, **options: Any) -> Operation:
    """Any other op, which PyTorch or NumPy must have under the same name, to be its reference."""
    ours, torch = getattr(ops, name), machine.installed("torch")
    theirs = torch and (getattr(torch.nn.functional, name, None) or getattr(torch, name, None))
    in_numpy = _IN_NUMPY.get(name, name)
    is_ufunc = not options and isinstance(getattr(np, in_numpy, None), np.ufunc)
    if not (callable(theirs) or is_ufunc):
        lack = "PyTorch has no function of that name" if torch else "PyTorch is not installed"
        raise ValueError(f"{name} has no reference, since {lack}; give `interop.bench` a formula")
    return Operation(
        lambda *operands: ours(*operands, **options),
        (lambda xp, *operands: getattr(xp, in_numpy)(*operands)) if is_ufunc else None,
        (lambda _, *operands: theirs(*operands, **options)) if callable(theirs) else None,
        _per_element(shapes, 1),
        _node(name.title(), shapes) if name in _IN_ONNX.split() and not options else (),
    )
