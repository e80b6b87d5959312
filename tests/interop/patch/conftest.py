import collections

import pytest

from interop import ops
from interop.transformers import _attention, _fused

OPS = {
    **{name: name for name in ("linear", "rms_norm", "layer_norm")},
    **dict.fromkeys(("swiglu", "geglu", "reglu"), "gate"),
    "routed_experts": "experts",
    "qlinear_woq": "quantized linear",
    "qmoe_woq": "quantized experts",
}


def products(*operands):
    """Each layer has a weight, its quantized copy and a bias."""
    weights, copies = operands[0::3], operands[1::3]
    kinds = zip(["linear", "quantized linear"], [weights, copies], strict=True)
    return [kind for kind, given in kinds for each in given if each is not None]


LAYERS = {
    "linear": lambda x, *rest: products(*rest[:3]),
    "mlp": lambda x, *rest: products(*rest[:9]) + ["gate"] * rest[10],
    "norm": lambda *given: ["layer_norm" if given[3].is_centered else "rms_norm"],
    "rotary": lambda q, k, *_: ["rotary"] * (1 if k is None else 2),
    "attention": lambda *_: ["attention"],
}


@pytest.fixture
def ran(monkeypatch):
    """How often each kind of the adapter's ops has run."""
    counts = collections.Counter()

    def count(owner, name, kinds_of):
        def counted(*arguments, **options):
            result = function(*arguments, **options)
            if result is not None:
                counts.update(kinds_of(*arguments))
            return result

        function = getattr(owner, name)
        monkeypatch.setattr(owner, name, counted)

    for name, kind in OPS.items():
        count(ops, name, lambda *_, kind=kind: [kind])
    for name, kinds_of in LAYERS.items():
        count(_fused, name, kinds_of)
    count(_attention, "attend_to_cache", lambda *_: ["attention"])
    return counts
