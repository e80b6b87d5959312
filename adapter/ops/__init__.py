"""The ops. Each takes any DLPack tensor wherever it takes a Tensor, and returns Tensors."""

from . import _by_hand, _generated, _lazy

_HOMES = dict.fromkeys(_generated.FAMILY_OF, "_generated") | _by_hand.HAND_WRITTEN
__all__ = sorted(_HOMES)
__getattr__, __dir__ = _lazy.module_hooks(globals(), _HOMES)
