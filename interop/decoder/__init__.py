"""A decoder written with the adapter's public ops, on the weights of a transformers model."""

from ._decoder import Decoder

__all__ = ["Decoder"]
