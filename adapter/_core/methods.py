"""`import adapter` attaches the ops to Tensor. Editors and mypy find them in `methods.pyi`."""


class TensorMethods:
    __slots__ = ()
