"""The pointwise members' signatures, and the forms in which each can be reached."""

import inspect

import pytest

import adapter as ad
from tests.support import run_python

MEMBERS = {
    "()": """
        abs abs_ acos acos_ acosh acosh_ asin asin_ asinh asinh_ atan atan_ atanh atanh_
        bitwise_not bitwise_not_ ceil ceil_ cos cos_ cosh cosh_ deg2rad deg2rad_ erf erf_ erfc
        erfc_ erfinv erfinv_ exp exp_ floor floor_ frac frac_ frexp isfinite isinf isnan isneginf
        isposinf log log10 log10_ log1p log1p_ log2 log2_ log_ logical_not logical_not_ neg neg_
        rad2deg rad2deg_ reciprocal reciprocal_ rsqrt rsqrt_ sgn sgn_ sign sign_ sin sin_ sinc
        sinc_ sinh sinh_ sqrt sqrt_ square square_ tan tan_ tanh tanh_ trunc trunc_ fast_gelu
        hardsigmoid hardsigmoid_ hardswish hardswish_ log_sigmoid log_sigmoid_ mish mish_
        quick_gelu relu relu6 relu6_ relu_ selu selu_ sigmoid sigmoid_ silu silu_ softsign
        softsign_
    """,
    "(other, alpha=1.0, *, activation='identity')": "add add_ sub sub_",
    "(other)": """
        atan2 atan2_ bitwise_and bitwise_and_ bitwise_left_shift bitwise_left_shift_ bitwise_or
        bitwise_or_ bitwise_right_shift bitwise_right_shift_ bitwise_xor bitwise_xor_ copysign
        copysign_ eq eq_ floor_divide floor_divide_ fmax fmin fmod fmod_ ge ge_ gt gt_ hypot
        hypot_ le le_ logaddexp logaddexp2 logical_and logical_and_ logical_or logical_or_
        logical_xor logical_xor_ lt lt_ maximum maximum_ minimum minimum_ ne ne_ remainder
        remainder_ xlog1py xlogy xlogy_
    """,
    "(min=None, max=None)": "clamp clamp_",
    "(max)": "clamp_max clamp_max_",
    "(min)": "clamp_min clamp_min_",
    "(other, rounding_mode='none', *, activation='identity')": "div div_",
    "(other, rtol=1e-05, atol=1e-08, equal_nan=False)": "isclose",
    "(eps=None)": "logit logit_",
    "(other, mode='python')": "mod mod_",
    "(other, *, activation='identity')": "mul mul_",
    "(nan=None, posinf=None, neginf=None)": "nan_to_num nan_to_num_",
    "(exponent)": "pow pow_",
    "(decimals=0)": "round round_",
    "(alpha=1.0)": "celu celu_",
    "(alpha=1.0, scale=1.0, input_scale=1.0)": "elu elu_",
    "(approximate='none', *, up=None)": "geglu",
    "(approximate='none')": "gelu gelu_",
    "(dim=-1)": "glu",
    "(lambd=0.5)": "hardshrink hardshrink_ softshrink softshrink_",
    "(min_val=-1.0, max_val=1.0)": "hardtanh hardtanh_",
    "(negative_slope=0.01)": "leaky_relu leaky_relu_",
    "(weight=None)": "prelu prelu_",
    "(*, up=None)": "reglu",
    "(alpha=None, beta=None, eps=1e-09)": "snake snake_",
    "(cap)": "softcap_logits softcap_logits_",
    "(beta=1.0, threshold=20.0)": "softplus softplus_",
    "(alpha=1.0, beta=0.0, limit=None, *, up=None)": "swiglu",
    "(threshold, value)": "threshold threshold_",
}
SIGNATURES = {name: signature for signature, names in MEMBERS.items() for name in names.split()}


def plain(parameters):
    return str(inspect.Signature([p.replace(annotation=p.empty) for p in parameters]))


@pytest.mark.parametrize("name", SIGNATURES)
def test_signature(name):
    parameters = dict(inspect.signature(getattr(ad.ones(1), name)).parameters)
    takes_out = parameters.pop("out", None) is not None
    assert plain(parameters.values()) == SIGNATURES[name]
    assert takes_out == (not name.endswith("_") and name != "frexp")
    assert getattr(ad.Tensor, name) is getattr(ad.ops, name)


def test_no_in_place_form_is_unlisted():
    assert len(SIGNATURES) == 206
    assert {f"{name}_" for name in SIGNATURES} & set(ad.ops.__all__) <= set(SIGNATURES)


def test_families_load_at_first_use_and_then_cost_nothing():
    script = """
import inspect, sys
import adapter as ad

def loaded(family):
    return f"adapter.ops._generated.{family}" in sys.modules

assert not any(map(loaded, ["_arithmetic", "_trigonometry", "_activation"]))
assert "sin" in dir(ad.ops) and "sin" in dir(ad.Tensor) and not hasattr(ad.ops, "sine")
assert ad.Tensor.sin is vars(ad.Tensor)["sin"] is ad.ops.sin is vars(ad.ops)["sin"]
assert loaded("_trigonometry") and not loaded("_activation")
assert (ad.ones(0) - 1).shape == (0,) and vars(ad.Tensor)["__sub__"] is ad.ops.sub
names = {}
exec("from adapter.ops import *", names)
assert all(inspect.isfunction(names[name]) for name in ad.ops.__all__)
"""
    run_python("-c", script)
