"""Valid calls of every public function, for the fuzzers to start from.

An op's come from the examples in its docstring. A template adds calls of any size, with the
optional tensors that an example leaves out.
"""

import collections
import contextlib
import copy
import doctest
import functools
import inspect
import operator
import pickle
from numbers import Integral
from unittest import mock

import numpy as np

import adapter as ad
from adapter._core.schemes import NAMED_SCHEMES, SCHEMES, Format, named_format
from tests.fuzz.operands import Array, Quantized, described

# Around the widths of vectors, tiles and warps.
SIZES = (1, 1, 2, 2, 3, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 100, 129, 257)
_FEW = (1, 2, 3)


def _plan(equation: str, x, y, again):
    return ad.cutensor.Plan(ad.cutensor.contract, equation, x, y)(x, again)


def _sparse(x, sections, coordinates, y, other_sections):
    first = ad.cutensor.BlockSparseTensor.from_dense(x, sections, coordinates)
    second = ad.cutensor.BlockSparseTensor.from_dense(y, other_sections)
    return ad.cutensor.contract("ik,kj->ij", first, second).to_dense()


def _blocks(sections, coordinates, block):
    if isinstance(coordinates, tuple) and all(isinstance(n, Integral) for n in coordinates):
        return ad.cutensor.BlockSparseTensor(sections, {coordinates: block}).to_dense()
    return ad.cutensor.BlockSparseTensor(sections, coordinates).to_dense()


def _device_tensor(x, shape, dtype: ad.DType):
    storage = x.storage() if isinstance(x, ad.Tensor) else x
    return ad.DeviceTensor(storage, ad.TensorSpec(shape, dtype)).to_tensor().shape


def _qtensor(codes, scheme: str, shape, scales=None, zero_points=None, axis=None, block_size=None):
    options = {"axis": axis, "block_size": block_size}
    return ad.QTensor(codes, scheme, shape, scales, zero_points, **options).dequantize()


def _of_tensor(function):
    """Its first argument is the Tensor whose member it is, and so is never of another type."""

    def member(self):
        return function(self)

    return member


# Those that take several calls. Their errors name whichever of these is at fault.
COMPOUND = {
    "Plan": _plan,
    "BlockSparseTensor": _blocks,
    "from_dense": _sparse,
    "DeviceTensor": _device_tensor,
    "QTensor": _qtensor,
    "getitem": lambda self, index: self[index],
    "setitem": lambda self, index, value: operator.setitem(self, index, value),
    "pickle": _of_tensor(lambda x: pickle.loads(pickle.dumps(x))),
    "deepcopy": _of_tensor(copy.deepcopy),
    "repr": _of_tensor(lambda x: len(repr(x)) > 0),
}


def function_of(name):
    return COMPOUND.get(name) or operator.attrgetter(name)(ad)


def _evaluated(text, sizes):
    return eval(text, {}, sizes)


def shape(text):
    return lambda sizes: tuple(_evaluated(size, sizes) for size in text.split())


def value(text):
    return functools.partial(_evaluated, text)


def floats(text, dtype=ad.float32, values=()):
    return lambda sizes: Array(shape(text)(sizes), dtype, values)


def ints(text, values, dtype=ad.int64):
    return lambda sizes: Array(shape(text)(sizes), dtype, tuple(_evaluated(values, sizes)))


def mask(text):
    return floats(text, ad.bool, (1, 0, 1, 1, 0, 1, 1))


def quantized(text):
    def make(sizes):
        scheme, own = sizes["scheme"], shape(text)(sizes)
        if scheme in NAMED_SCHEMES:
            return Quantized(named_format(scheme, own, None))
        return Quantized(Format(scheme, own, len(own) - 1, 32))

    return make


class Sizes(collections.UserDict):
    """Capitals are sizes, and small letters are counts of up to 3. `block` suits the `scheme`."""

    def __init__(self, draw, scheme, sizes):
        block = NAMED_SCHEMES[scheme].block_size if scheme in NAMED_SCHEMES else 0
        super().__init__(scheme=scheme, block=block or 32)
        self._draw, self._sizes = draw, sizes

    def __missing__(self, name):
        if len(name) > 1:
            raise KeyError(name)
        self[name] = self._draw.choice(self._sizes if name.isupper() else _FEW)
        return self[name]


def _each(names, **arguments):
    return dict.fromkeys(names.split(), arguments)


f = floats
_ROW, _POSITIVE = f("N"), (0.5, 1.0, 2.0)
_LIVE = {"seq_lens": ints("b", "S, 0, 1"), "slot_ids": ints("b", "b, -1, 0")}
_EXPERTS = {"x": f("T H"), "fc1_experts": f("e+2 2*I H"), "fc2_experts": f("e+2 H I")}
_EXPERTS |= {"fc1_bias": f("e+2 2*I"), "fc2_bias": f("e+2 H"), "shared_output": f("T H")}
_ROUTER = {"router_logits": f("T e+2"), "top_k": value("e"), "e_score_correction_bias": f("e+2")}
_WINDOW = {"stride": shape("s t"), "padding": shape("k//2 l//2")}
_IMAGE, _FILTERS = f("b g*c H+6 W+6"), f("g*N c k l")
_TEMPLATES = [
    _each("ops.attention", q=f("b h*g S D"), k=f("b h L D"), v=f("b h L E"), mask=mask("S L"),
          kv_lengths=ints("b", "L, 1, L//2"), causal=value("c > 1"), window=value("W")),
    _each("ops.paged_attention", q=f("b h*g s D"), k_cache=f("n h P D"), v_cache=f("n h P D"),
          block_table=ints("b m", "range(n)"), kv_lengths=ints("b", "m*P, 1"), window=value("W")),
    _each("ops.causal_conv_update", x=f("b S C"), weight=f("C k+1"), bias=f("C"),
          state=f("b+1 C k+w-1"), **_LIVE),
    _each("ops.ssd_update", x=f("b S h*g P"), dt=f("b S h*g", values=(0.125, 0.25)),
          a_rate=f("h*g", values=(-1.0,)), b_mat=f("b S g N"), c_mat=f("b S g N"), d_skip=f("h*g"),
          dt_bias=None, gate=f("b S h*g P"), state=f("b+1 h*g P N"), **_LIVE),
    _each("ops.rotary_embedding", x=f("b h S 2*R+2*e-2"), position_ids=ints("b S", "range(P)"),
          cos=f("P R"), sin=f("P R")),
    _each("ops.rotary_embedding", x=f("b h S 2*R"), position_ids=ints("S", "range(P)"),
          scaling=value("['dynamic', 'yarn', 'llama3'][c-1]"), scale=2.0, original_max_pos=8,
          freq_factors=f("R", values=_POSITIVE)),
    _each("ops.rotary_embedding_varlen", x=f("S+T h 2*R"), cu_seqlens=ints("3", "0, S, S+T"),
          seqlens=ints("2", "S, T//2"), position_ids=ints("S+T", "range(P)")),
    _each("ops.mrope_rotary_embedding", x=f("b h S 2*(R+r)"), mrope_sections=shape("R r"),
          position_ids=ints("2 b S", "range(P)")),
    _each("ops.moe", **_EXPERTS, **_ROUTER),
    _each("ops.moe", **_EXPERTS, **_ROUTER, n_group=value("e+2"), topk_group=value("e")),
    _each("ops.routed_experts", **_EXPERTS, expert_ids=ints("T k", "range(-1, e+2)"),
          expert_weights=f("T k")),
    _each("ops.qmoe_woq", x=f("T block"), fc1_experts=quantized("e+2 2*block block"),
          fc2_experts=quantized("e+2 block block"), **_ROUTER),
    _each("ops.qlinear_woq", x=f("M k*block"), weight=quantized("N k*block"), bias=_ROW,
          compute_mode=value("'int8' if c == 1 else 'exact_fp'")),
    _each("ops.qmatmul_woq", x=f("M K"), other=quantized("K n*block"), bias=f("n*block")),
    _each("ops.qlinear_woq_", out=f("M N"), x=f("M k*block"), weight=quantized("N k*block")),
    _each("ops.qmatmul_woq_", out=f("M n*block"), x=f("M K"), other=quantized("K n*block")),
    # The results of their plain forms' examples would not fit into x.
    _each("ops.mul_ ops.div_ ops.atan2_", x=f("M N"), other=f("N")),
    _each("ops.acos_ ops.acosh_ ops.asin_ ops.asinh_ ops.atan_ ops.cos_ ops.cosh_ ops.deg2rad_ "
          "ops.erf_ ops.erfc_ ops.exp_ ops.log_ ops.log10_ ops.log1p_ ops.log2_ ops.rad2deg_ "
          "ops.reciprocal_ ops.rsqrt_ ops.sigmoid_ ops.sin_ ops.sinh_ ops.sqrt_ ops.tan_ ops.tanh_",
          x=f("M N")),
    _each("Tensor.item", self=f("1 1")),
    _each("ops.qconv2d_woq", x=f("b block H+2 w+2"), weight=quantized("N block k l"), bias=_ROW),
    _each("ops.quantize_to_scheme", x=f("M k*block"), scheme=value("scheme")),
    _each("ops.quantize ops.quantize_dequantize", x=f("M N"), block_size=value("K"),
          scale=f("M -(-N//K)", values=_POSITIVE), zero_point=ints("M -(-N//K)", "0, 3", ad.int8)),
    _each("ops.linear", x=f("M K"), weight=f("N K"), bias=_ROW, residual=f("M N")),
    _each("ops.linear", x=f("M K"), weight=f("2*N K", ad.bfloat16), activation="swiglu"),
    _each("ops.matmul ops.bmm", x=f("b M K"), other=f("b K N"), bias=_ROW),
    _each("ops.scaled_mm", x=f("M K", ad.int8), other=f("K N", ad.int8), scale_a=f("M"),
          scale_b=_ROW, bias=_ROW),
    _each("ops.einsum einsum ops.contract cutensor.contract", equation="aikb,bkj->jai",
          operands=lambda sizes: (f("a I K b")(sizes), f("b K J")(sizes))),
    _each("ops.einsum", equation="ii,i...,ij->...j",
          operands=lambda sizes: (f("I I")(sizes), f("I a B")(sizes), f("I J")(sizes))),
    _each("cutensor.reduce", equation="ijk->ki", x=f("I J k"), addend=f("k I"), beta=2),
    _each("cutensor.permute", equation="ijk->kij", x=f("I J k")),
    _each("cutensor.elementwise", equation="ij,j,ji->ij",
          operands=lambda sizes: (f("I J")(sizes), f("J")(sizes), f("J I")(sizes))),
    _each("Plan", equation="ik,kj->ij", x=f("I K"), y=f("K J"), again=f("K J")),
    _each("from_dense", x=f("I+i K+k"), sections=value("[[I, i], [K, k]]"), y=f("K+k J"),
          coordinates=[(0, 0), (1, 1)], other_sections=value("[[K, k], [J]]")),
    _each("BlockSparseTensor", sections=value("[[I, i], [K]]"), coordinates=(1, 0), block=f("i K")),
    _each("ops.rms_norm ops.layer_norm", x=f("b M N"), normalized_shape=shape("N"), weight=_ROW,
          bias=_ROW),
    _each("ops.add_rms_norm ops.add_layer_norm", x=f("M N"), residual=f("M N"), skip_bias=_ROW,
          post_residual=f("M N"), weight=_ROW, bias=_ROW),
    _each("ops.batch_norm ops.instance_norm", x=f("b N H w"), weight=_ROW, bias=_ROW,
          running_mean=_ROW, running_var=f("N", values=_POSITIVE)),
    _each("ops.group_norm", x=f("b g*C H"), num_groups=value("g"), weight=f("g*C"), bias=f("g*C")),
    _each("ops.conv2d", x=_IMAGE, weight=_FILTERS, bias=f("g*N"), groups=value("g"),
          dilation=shape("d 1"), **_WINDOW),
    _each("ops.conv2d", x=f("b C H+2 W+2"), weight=f("C 1 k l"), groups=value("C"), **_WINDOW),
    _each("ops.conv_transpose2d", x=f("b g*c H W"), weight=f("g*c N k l"), groups=value("g"),
          output_padding=shape("s-1 0"), **_WINDOW),
    _each("ops.deform_conv", x=f("b c H+k-1 W"), weight=f("N c k 1"), offset=f("b 2*k H W"),
          mask=f("b k H W"), bias=_ROW),
    _each("ops.max_pool2d ops.max_pool2d_with_indices ops.avg_pool2d ops.unfold", x=_IMAGE,
          kernel_size=shape("k l"), **_WINDOW),
    _each("ops.fold", x=f("b c*k H*W"), output_size=shape("H+k-1 W"), kernel_size=shape("k 1")),
    _each("ops.adaptive_avg_pool2d ops.adaptive_max_pool2d", x=_IMAGE, output_size=shape("I J")),
    _each("ops.interpolate", x=f("b c H W"), sizes=shape("I J"), antialias=value("a == 1"),
          mode=value("['bilinear', 'bicubic'][m%2]")),
    _each("ops.grid_sample", x=f("b c H W"), grid=f("b I j 2")),
    _each("ops.stft", x=f("b 2*N+L"), n_fft=value("N"), hop_length=value("H"), window=_ROW),
    _each("ops.topk ops.kthvalue", x=f("a N+K b"), k=value("K"), dim=1),
    _each("ops.sort ops.cumsum ops.cummax ops.softmax ops.median ops.sum ops.argmax ops.var",
          x=f("a M N"), dim=value("d-1")),
    _each("ops.gather", x=f("M N"), dim=1, index=ints("M K", "range(N)")),
    _each("ops.scatter ops.scatter_add", x=f("M N+K"), dim=1, index=ints("M K", "range(K)"),
          src=f("M K")),
    _each("ops.index_add ops.index_copy", x=f("M+K N"), dim=0, indices=ints("K", "range(K)"),
          src=f("K N")),
    _each("ops.embedding", ids=ints("b S", "range(V)"), weight=f("V N")),
    _each("ops.cross_entropy ops.nll_loss", x=f("M N"), target=ints("M", "range(N)"),
          weight=f("N", values=_POSITIVE)),
    _each("ops.pad", x=f("b H+3 W+3"), pad=shape("k l m n"),
          mode=value("['reflect', 'replicate', 'circular'][c-1]")),
    _each("ops.bincount", x=ints("N", "range(M)"), weights=_ROW, minlength=value("K")),
    _each("ops.repeat_interleave", x=f("M N"), repeats=ints("M", "1, 0, 2"), dim=0),
    _each("ops.repeat_interleave", x=f("M N"), repeats=ints("M", "2,"), dim=0,
          output_size=value("2*M")),
    _each("getitem", self=f("b M N"), index=value("0, slice(k, None, s), None, slice(N, 0, -t)")),
    _each("getitem", self=f("M b N"), index=lambda sizes: (ints("K", "range(M)")(sizes), ..., [0])),
    _each("getitem", self=f("M N"), index=mask("M")),
    _each("setitem", self=f("M N"), index=value("slice(None, None, s), ..."), value=_ROW),
    _each("setitem", self=f("M+K N"), index=ints("K", "range(K)"), value=f("K N")),
    _each("setitem", self=f("M N", ad.int4), index=value("..., slice(k, None, s)"), value=1),
    _each("pickle deepcopy repr Tensor.item Tensor.tolist Tensor.numpy", self=f("m n")),
    _each("pickle deepcopy QTensor.dequantize", self=quantized("M k*block")),
    _each("Tensor.size Tensor.stride", self=f("M N"), dim=1),
    _each("Tensor.shape_host", self=f("M N"), bounds=(0, 1)),
    _each("Tensor.bytes empty_like zeros_like ones_like", x=f("M N")),
    _each("Tensor.to", x=f("M N"), device="cpu", dtype=ad.float16),
    _each("Tensor.cast_like", x=f("M N"), reference=f("1", ad.int32)),
    _each("Tensor.quantized_view", x=f("M N", ad.int8), scale=f("N", values=_POSITIVE)),
    _each("Tensor.from_bytes", data=value("bytes(4*M*N)"), shape=shape("M N"), dtype=ad.int32),
    _each("Tensor.from_data", array=lambda sizes: np.ones(shape("M N")(sizes))[::-1]),
    _each("QTensor", codes=f("M 16*k", ad.uint8), scheme="int4_g32", shape=shape("M 32*k"),
          scales=f("M k")),
    _each("QTensor", codes=f("M N", ad.int8), scheme="affine_int8", shape=shape("M N"), axis=1,
          scales=f("M -(-N//K)", values=_POSITIVE), block_size=value("K")),
    _each("DeviceTensor", x=f("M N"), shape=shape("N M"), dtype=ad.int32),
    _each("empty zeros ones rand randn", shape=shape("M N")),
    _each("FakeTensor TensorSpec", shape=shape("M N"), dtype=ad.float32),
    _each("full", shape=shape("M N"), fill_value=2.5),
    _each("full_like", x=f("M N"), fill_value=2),
    _each("arange", start=value("-M"), end=value("N"), step=value("s")),
    _each("linspace", start=-1.0, end=value("M"), steps=value("N")),
    _each("eye", n=value("N"), m=value("M")),
    _each("randint", low=value("-M"), high=value("N"), size=shape("K")),
    _each("tensor", data=value("[[1.5] * n] * m")),
    _each("from_dlpack", source=f("M N")),
    _each("Storage", nbytes=value("N")),
    _each("manual_seed", seed=value("N")),
    _each("tensordot", a=f("M K"), b=f("K N"), axes=[[1], [0]]),
    _each("transpose", a=f("b M N"), axes=[2, 0, 1]),
]  # fmt: skip
TEMPLATES = collections.defaultdict(list)
for _group in _TEMPLATES:
    for _name, _template in _group.items():
        TEMPLATES[_name].append(_template)
NAMES = sorted({*TEMPLATES, *(f"ops.{name}" for name in ad.ops.__all__)})


@functools.cache
def parameters_of(name):
    return inspect.signature(function_of(name)).parameters


@functools.cache
def examples_of(name):
    """The arguments, by name, of the first call in the op's docstring."""
    op, calls = name.removeprefix("ops."), []
    examples = doctest.DocTestParser().get_examples(getattr(ad.ops, op).__doc__)
    if not examples:  # An in-place form refers to the plain one.
        return [_accepted_by(name, call) for call in examples_of(name.rstrip("_"))]

    def recording(function):
        def record(*given, **named):
            patches.close()  # Describing a tensor calls ops too.
            bound = inspect.signature(function_of(name)).bind(*given, **named).arguments
            calls.append({key: described(argument) for key, argument in bound.items()})
            return function(*given, **named)

        return functools.wraps(function)(record)

    with contextlib.ExitStack() as patches:
        # The method `where` takes its tensors in another order.
        for owner in (ad.ops,) if op == "where" else (ad.ops, ad.Tensor):
            if inspect.isfunction(function := getattr(owner, op, None)):
                patches.enter_context(mock.patch.object(owner, op, recording(function)))
        scope = {"ad": ad, "np": np}
        for example in examples:
            exec(example.source, scope)
    return calls


def _accepted_by(name, arguments):
    return {key: value for key, value in arguments.items() if key in parameters_of(name)}


def seed(name, draw, sizes=SIZES):
    templates = TEMPLATES.get(name) or TEMPLATES.get(name.rstrip("_"))
    if name.startswith("ops.") and (not templates or draw.random() < 0.15):
        return dict(draw.choice(examples_of(name)))
    sizes = Sizes(draw, draw.choice(list(SCHEMES)), sizes)
    template = _accepted_by(name, draw.choice(templates))
    return {key: entry(sizes) if callable(entry) else entry for key, entry in template.items()}
