"""Prompts and decoding steps through a model's layers."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import Any

import adapter as ad
from adapter import Tensor, ops

from ._config import architecture_of
from ._layers import Cache, Layer, Norm, Place, scaled
from ._weights import Weights

# Reading a token leaves a GPU idle until the next step is queued, so it takes several at a time.
STEPS_AT_ONCE = {"cpu": 1, "cuda": 8}


class Decoder:
    """Runs a transformers Llama or GraniteMoe on that model's own memory, dtype and device.

    Giving another `device` copies the weights there. Activations have the weights' dtype.

    Args:
        quantize: a scheme of `quantize_to_scheme`. The decoder then works on quantized copies of
            the projections and the experts, and on an int8 copy of the head. Plain `"int4"` takes
            the largest groups, of 128, 64 or 32, that fit the model; `scheme` has the outcome.
        compute_mode: that of `qlinear_woq`. `"int8"` lets the kernels round activations too.
    """

    def __init__(
        self,
        model: Any,
        device: ad.Device | str | None = None,
        *,
        quantize: str | None = None,
        compute_mode: str = "exact_fp",
    ) -> None:
        self._architecture = architecture_of(model.config)
        weights = Weights(device, quantize, compute_mode, self._architecture.widths)
        self._embedding = weights.of(model.model.embed_tokens.weight)
        self._layers = [Layer(layer, self._architecture, weights) for layer in model.model.layers]
        self._norm = Norm(model.model.norm, weights)
        # With a head of 4 bits, SmolLM2's perplexity rises nearly twice as much.
        self._head = weights.linear(model.lm_head, scheme="int8")
        self._scheme = weights.scheme

    @property
    def scheme(self) -> str | None:
        """How the weights are quantized, or None if they are the model's own."""
        return self._scheme

    @property
    def bytes_per_token(self) -> int:
        """The size of the matrices that one step reads. Of the experts, only the chosen count."""
        return self._head.nbytes + sum(layer.active_bytes for layer in self._layers)

    def logits(self, prompt: Sequence[int]) -> Tensor:
        """The scores, `[vocabulary]`, of the token that follows the prompt."""
        return self._read_prompt(self._as_tokens(prompt), self._new_cache(len(prompt)))

    def log_probabilities(self, tokens: Sequence[int]) -> Tensor:
        """The log-probability, in float32, of each token but the first, given those before it.

        It takes a token at a time, so it scores the very kernels that `generate` runs.
        """
        ids = self._as_tokens(tokens)
        cache, position = self._new_cache(len(ids)), ad.full(1, 0, device=ids.device)
        found = ad.empty(len(ids) - 1, dtype=ad.float32, device=ids.device)

        @ad.capture
        def step() -> None:
            following = position + 1
            scores = self._forward(_at(ids, position), cache, position, following).cast(ad.float32)
            found.index_copy_(0, position, _at(scores, _at(ids, following)) - scores.logsumexp())
            position.copy_(following)

        for _ in range(len(found)):
            step()
        return found

    def generate(
        self, prompt: Sequence[int], max_new_tokens: int, stop: Collection[int] = ()
    ) -> Iterator[int]:
        """Yield the likeliest next token again and again, up to and including one in `stop`."""
        if max_new_tokens < 0:
            raise ValueError(f"generate: max_new_tokens must not be negative; got {max_new_tokens}")
        tokens, capacity = self._as_tokens(prompt), len(prompt) + max_new_tokens
        cache = self._new_cache(capacity)
        if max_new_tokens == 0:
            return
        newest = self._read_prompt(tokens, cache).argmax(keepdim=True)
        position = ad.full(1, len(prompt), device=newest.device)
        successors = ad.empty(capacity, dtype=newest.dtype, device=newest.device)

        # All that changes from step to step lies in tensors, so one recording serves every step.
        @ad.capture
        def step() -> None:
            scores = self._forward(newest, cache, position, position + 1)
            successors.index_copy_(0, position, ops.argmax(scores, keepdim=True, out=newest))
            position.add_(1)

        def chosen() -> Iterator[int]:
            yield newest.item()
            at_once = STEPS_AT_ONCE[newest.device.type]
            for start in range(len(prompt), capacity - 1, at_once):
                end = min(start + at_once, capacity - 1)
                for _ in range(start, end):
                    step()
                yield from successors[start:end].tolist()

        for token in chosen():
            yield token
            if token in stop:
                return

    def _read_prompt(self, tokens: Tensor, cache: Cache) -> Tensor:
        length = ad.full(1, len(tokens), device=tokens.device)
        return self._forward(tokens, cache, ad.arange(len(tokens), device=tokens.device), length)

    def _forward(self, tokens: Tensor, cache: Cache, positions: Tensor, length: Tensor) -> Tensor:
        """`length` counts the tokens in the cache once these have been put at their positions."""
        place = Place(positions, length, *cache.angles_at(positions))
        x = scaled(ops.embedding(tokens, self._embedding), self._architecture.embedding_scale)
        residual = None
        for layer, entries in zip(self._layers, cache.layers, strict=True):
            x, residual = layer(x, residual, entries, place)
        x, _ = self._norm(x, residual)
        return scaled(self._head(x[-1]), self._architecture.logit_scale)

    def _as_tokens(self, prompt: Sequence[int]) -> Tensor:
        if len(prompt) == 0:
            raise ValueError("the prompt must have at least one token")
        return ad.tensor(prompt, ad.int64, self._embedding.device)

    def _new_cache(self, capacity: int) -> Cache:
        like = self._embedding
        return Cache(self._architecture, len(self._layers), capacity, like.dtype, like.device)


def _at(vector: Tensor, index: Tensor) -> Tensor:
    return ops.embedding(index, vector[:, None])[0]
