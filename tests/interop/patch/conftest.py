import collections

import pytest

from interop import ops
from interop.transformers import _fused

OPS = {
    **{name: name for name in ("linear", "rms_norm", "layer_norm")},
    **dict.fromkeys(("swiglu", "geglu", "reglu"), "gate"),
    "rotary_embedding": "rotary",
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
    "rotary_pair": lambda *_: ["rotary"] * 2,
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
    return counts
