"""Bad input names the op, the argument and the value, and nothing is launched."""

import math

import pytest

import adapter as ad
from adapter import ops


class Operands:
    def __init__(self, device):
        def make(*shape, dtype=ad.float32):
            return ad.empty(shape, dtype=dtype, device=device)

        self.x, self.row, self.heads = make(2, 4), make(3), make(1, 4, 2, 8)
        self.half, self.brain = make(2, 4, dtype=ad.float16), make(2, 4, dtype=ad.bfloat16)
        self.ids, self.complex = make(2, dtype=ad.int64), make(2, dtype=ad.complex64)
        self.bytes, self.mask = make(2, dtype=ad.uint8), make(2, dtype=ad.bool)
        self.float8 = make(4, dtype=ad.float8_e5m2)


CASES = [
    (lambda t: t.x + t.row, ValueError, r"add: other has shape \(3,\).*\(2, 4\)"),
    (lambda t: t.x + "1", TypeError, "add: other must be a tensor or a number; got '1'"),
    (lambda t: ops.mul([1], t.x), TypeError, r"mul: x must be a tensor.*\[1\]"),
    (lambda t: t.ids + 2**70, ValueError, f"add: other is {2**70}"),
    (lambda t: t.ids.add_(0.5), TypeError, "add_: x is int64, but the result is float32"),
    (lambda t: t.ids.add(1, 0.5), ValueError, "add: alpha .*0.5"),
    (lambda t: t.x[0].add_(t.x), ValueError, r"add_: x has shape \(4,\).*\(2, 4\)"),
    (lambda t: t.x.add(1, activation="Relu"), ValueError, "add: activation .*'relu'.*got 'Relu'"),
    (lambda t: t.x.mul(1, activation="swiglu"), ValueError, "mul: activation .*got 'swiglu'"),
    (lambda t: t.ids.div(2, "ceil"), ValueError, "div: rounding_mode .*'floor'; got 'ceil'"),
    (lambda t: t.ids.div(2, "floor", activation="relu"), TypeError, "div: .*floating.*int64"),
    (lambda t: t.ids.div_(2), TypeError, "div_: x is int64, but the result is float32"),
    (lambda t: t.ids.mod(2, "C"), ValueError, "mod: mode .*got 'C'"),
    (lambda t: t.ids**-1, ValueError, "pow: exponent must be at least 0 .*int64; got -1"),
    (lambda t: t.bytes % 256, ValueError, "remainder: other is 256, which does not fit uint8"),
    (lambda t: 300 // t.bytes, ValueError, "floor_divide: other is 300, .*uint8"),
    (lambda t: t.bytes << 2**32, ValueError, f"bitwise_left_shift: other is {2**32}"),
    (lambda t: t.bytes.clamp(-1), ValueError, "clamp: min is -1, which does not fit uint8"),
    (lambda t: t.bytes.where(t.mask, -1), ValueError, "where: y is -1, .*uint8"),
    (lambda t: t.bytes.hardtanh(), ValueError, "hardtanh: min_val is -1.0, .*uint8"),
    (lambda t: t.ids.threshold(0.5, 0), ValueError, "threshold: threshold must be whole.*0.5"),
    (lambda t: t.x.clamp(), ValueError, "clamp: min or max must be given"),
    (lambda t: t.x.clamp(t.row), ValueError, r"clamp: min has shape \(3,\)"),
    (lambda t: ops.where(t.x, 1, 0), TypeError, "where: condition must be bool; got float32"),
    (lambda t: t.mask - t.mask, TypeError, "sub: x must be integer, floating or complex; got bool"),
    (lambda t: -t.mask, TypeError, "neg: x must be .*got bool"),
    (lambda t: t.ids & 0.5, TypeError, "bitwise_and: other must be bool or integer; got a float"),
    (lambda t: ~t.x, TypeError, "bitwise_not: x must be bool or integer; got float32"),
    (lambda t: t.ids.gelu(), TypeError, "gelu: x must be floating; got int64"),
    (lambda t: t.ids.round(-1), TypeError, "round: x must be floating; got int64"),
    (lambda t: t.x.round(400), ValueError, "round: decimals .*got 400"),
    (lambda t: t.x.gelu("fast"), ValueError, "gelu: approximate .*got 'fast'"),
    (lambda t: t.x.celu(0), ValueError, "celu: alpha must be other than 0; got 0"),
    (lambda t: t.x.softshrink(-1), ValueError, "softshrink: lambd must be at least 0; got -1"),
    (lambda t: t.x.isclose(1, atol=-1), ValueError, "isclose: atol must be at least 0; got -1"),
    (lambda t: t.x.leaky_relu(1j), TypeError, "leaky_relu: negative_slope .*got a complex"),
    (lambda t: t.row[0].prelu(t.row), ValueError, r"prelu: weight has shape \(3,\).* to \(\)"),
    (lambda t: t.x.roll(1, 0, dim=1), ValueError, "roll: give dims or dim, not both; got 0 and 1"),
    (lambda t: t.x.prelu(t.row), ValueError, r"prelu: weight has shape \(3,\).*4 channels"),
    (lambda t: t.row.glu(0), ValueError, r"glu: x has shape \(3,\), but axis 0"),
    (lambda t: t.x.geglu(up=t.row), ValueError, r"geglu: up has shape \(3,\)"),
    (lambda t: t.x.imag, TypeError, "imag: x must be complex; got float32"),
    (lambda t: t.x.mul_(1j), TypeError, "mul_: x is float32, but the result is complex64"),
    (lambda t: t.x.add(1, 1j), TypeError, "add: alpha .*1j"),
    (lambda t: t.complex < 1, TypeError, "lt: x must be .*floating; got complex64"),
    (lambda t: t.complex.erf(), TypeError, "erf: x must be .*got complex64"),
    (lambda t: t.x + t.float8, TypeError, "add: other is float8_e5m2, .*cast it first"),
    (lambda t: t.float8.isnan(), TypeError, "isnan: x is float8_e5m2, .*cast it first"),
    (lambda t: t.complex // 2, TypeError, "floor_divide: x must be .*got complex64"),
    (lambda t: t.complex.cast(ad.float32), TypeError, "cast: cannot convert complex64 to float32"),
    (lambda t: t.x.cast("half-ish"), TypeError, "cast: target .*'half-ish'"),
    (lambda t: t.x.copy_(ad.empty(3)), ValueError, r"copy_: src has shape \(3,\)"),
    (lambda t: t.x.copy_(t.x, target="cuda:7"), ValueError, "copy_: target is cuda:7"),
    (lambda t: t.ids.fill_(math.nan), ValueError, "fill_: value is nan"),
    (lambda t: t.row.swiglu(), ValueError, r"swiglu: x has shape \(3,\)"),
    (lambda t: t.x.swiglu(up=t.half), TypeError, "swiglu: up is float16, but x is float32"),
    (lambda t: t.x.linear(t.row), ValueError, r"linear: .*\(2, 4\).*\(3,\)"),
    (lambda t: t.half.linear(t.brain), TypeError, "linear: weight must be float16; got bfloat16"),
    (lambda t: t.x.linear(t.x, t.row), ValueError, r"linear: bias has shape \(3,\)"),
    (lambda t: t.x.linear(t.x, situ_beta=1), ValueError, "linear: .*need activation='situ'"),
    (lambda t: t.x @ t.x, ValueError, r"matmul: .*x of shape \(2, 4\).*\(2, 4\)"),
    (lambda t: t.x @ t.half.T, TypeError, "matmul: other is float16"),
    (lambda t: t.x.rms_norm(3), ValueError, r"rms_norm: normalized_shape \(3,\)"),
    (lambda t: t.x.rms_norm(4, t.row), ValueError, r"rms_norm: weight must have shape \(4,\)"),
    (lambda t: t.x.rms_norm(4, eps=-1), ValueError, "rms_norm: eps .*-1"),
    (lambda t: t.x.add_rms_norm(t.half), TypeError, "add_rms_norm: residual is float16"),
    (lambda t: t.x.softmax(2), IndexError, "softmax: dim is 2.* -2 to 1"),
    (lambda t: t.ids.softmax(), TypeError, "softmax: x must be .*got int64"),
    (lambda t: ops.softmax(t.x, out=t.half), TypeError, "softmax: out is float16"),
    (lambda t: t.x[:, :0].argmax(1), ValueError, r"argmax: x has shape \(2, 0\)"),
    (lambda t: t.x.argmax([1, -1]), ValueError, "argmax: dims names an axis twice"),
    (lambda t: ops.embedding(t.row, t.x), TypeError, "embedding: ids must be int64 or int32"),
    (lambda t: ops.embedding(t.ids, t.x[:0]), IndexError, "embedding: .*weight, which is empty"),
    (lambda t: t.x.index_copy_(1, t.ids, t.x), ValueError, r"index_copy_: src .*\(2, 2\)"),
    (lambda t: t.row.rotary_embedding(), ValueError, r"rotary_embedding: x .*\(3,\)"),
    (lambda t: t.x.rotary_embedding(rotary_dim=3), ValueError, "rotary_dim must be even.*3"),
    (lambda t: t.x.rotary_embedding(cos=t.x), ValueError, "got only cos"),
    (lambda t: t.x.rotary_embedding(None, t.x, t.x), ValueError, r"cos has shape \(2, 4\)"),
    (lambda t: t.heads.rotary_embedding(None, t.x, t.x, theta=1), ValueError, "exclude theta"),
    (lambda t: t.x.rotary_embedding(t.ids[:1]), ValueError, r"position_ids has shape \(1,\)"),
    (lambda t: t.x.rotary_embedding(scale=2), ValueError, "scale=2 has no meaning"),
    (lambda t: t.x.rotary_embedding(scaling="yarn"), ValueError, "needs original_max_pos"),
    (lambda t: ops.attention(t.x, t.x, t.x), ValueError, r"attention: q must have shape \[B"),
    (lambda t: ops.attention(t.heads, *[t.heads[:, :3]] * 2), ValueError, "4 heads.*k's 3"),
    (lambda t: ops.attention(*[t.heads] * 3, t.ids), TypeError, "attention: mask .*int64"),
    (lambda t: ops.attention(*[t.heads] * 3, window=0), ValueError, "attention: window .*0"),
    (lambda t: ops.attention(*[t.heads] * 3, kv_lengths=t.ids), ValueError, r"kv_lengths .*\(2,\)"),
    (lambda t: t.x.reshape(3, -1), ValueError, r"reshape: shape \(3, -1\).*\(2, 4\)"),
    (lambda t: t.x.reshape(2.5, 4), TypeError, "reshape: shape must hold ints"),
    (lambda t: t.x.permute(0), ValueError, r"permute: dims \(0,\)"),
    (lambda t: t.x.expand(3, 4), ValueError, r"expand: .*\(3, 4\)"),
    (lambda t: t.x.narrow(1, 2, 3), IndexError, "narrow: start 2 and length 3"),
    (lambda t: t.x[2], IndexError, "index: index 2 is out of range"),
    (lambda t: t.x[0, 0, 0], IndexError, "index: too many indices"),
    (lambda t: t.x[::0], ValueError, "index: step must not be 0"),
    (lambda t: t.x.item(), ValueError, r"item: .*\(2, 4\)"),
    (lambda t: t.x == [1], TypeError, r"eq: other must be a tensor or a number; got \[1\]"),
    (lambda t: t.x.to("gpu"), ValueError, "to: device .*'gpu'"),
    (lambda t: ad.zeros(2, -1), ValueError, r"zeros: shape \(2, -1\)"),
    (lambda t: ad.empty(2**40, 2**40), ValueError, "empty: .*too large"),
    (lambda t: ad.full(1, 300, dtype=ad.int8), ValueError, "full: .*300.*int8"),
    (lambda t: ad.tensor([300], ad.uint8), ValueError, "tensor: data holds 300"),
    (lambda t: ad.tensor(["a"]), TypeError, r"tensor: data .*\['a'\]"),
    (lambda t: ad.arange(0, 5, -1), ValueError, "arange: step -1"),
    (lambda t: t.x.matmul(t.x, transpose_b="no"), TypeError, "transpose_b must be True or False"),
    (lambda t: t.x.argmax(1, ad.int32), TypeError, "argmax: keepdim .*got int32"),
    (lambda t: t.x.argmax(dim=5), IndexError, "argmax: dim is 5"),
    (lambda t: ops.attention(*[t.heads] * 3, softcap=1e39), ValueError, "softcap must be finite"),
    (lambda t: t.x.rms_norm(4, eps=1e-50), ValueError, "eps must be zero or positive in float32"),
    (lambda t: t.x.rms_norm(ad.empty(9, 9)), TypeError, r"normalized_shape .*shape \(9, 9\)"),
    (lambda t: t.x.softmax(dtype=0), TypeError, "softmax: dtype .*got 0"),
    (lambda t: t.row.mT, ValueError, r"mT: .*\(3,\)"),
    (lambda t: ad.full(1, "a"), TypeError, "full: fill_value .*'a'"),
    (lambda t: ad.tensor([2**63, 1]), ValueError, f"tensor: data holds {2**63}.*int64"),
    (lambda t: ad.tensor([1, math.nan], ad.int8), ValueError, "tensor: data holds nan"),
    (lambda t: ad.arange(300, dtype=ad.int8), ValueError, "^arange: last is 299"),
    (lambda t: ad.arange(-1.5, 2, dtype=ad.int64), ValueError, "arange: start -1.5"),
    (lambda t: ad.arange(0, 1e300, 1e-300), ValueError, "arange: .*too many"),
    (lambda t: ad.linspace(-1e308, 1e308, 3), ValueError, "linspace: .*too far apart"),
    (lambda t: ad.set_num_threads(0), ValueError, "set_num_threads: count .*0"),
]


@pytest.mark.parametrize(("call", "kind", "message"), CASES, ids=[case[2] for case in CASES])
def test_bad_input(device, call, kind, message):
    operands = Operands(device)

    def attempt():
        with pytest.raises(kind, match=message):
            call(operands)

    assert ad.explain(attempt).steps == ()
