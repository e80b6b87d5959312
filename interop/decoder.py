"""A Llama decoder written with the adapter's public ops, on the weights of a transformers model."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import adapter as ad
from adapter import Tensor, ops

__all__ = ["Decoder"]


class Decoder:
    """Runs a transformers `LlamaForCausalLM` on that model's own memory, dtype and device.

    Giving another `device` copies the weights there. Activations have the weights' dtype.
    """

    def __init__(self, model: Any, device: ad.Device | str | None = None) -> None:
        config = model.config
        _check_supported(config)
        weights = _Weights(device)
        self._embedding = weights.of(model.model.embed_tokens.weight)
        self._layers = [_Layer(layer, config, weights) for layer in model.model.layers]
        self._norm = _Norm(model.model.norm, weights)
        self._head = _Linear(model.lm_head, weights)
        self._config = config

    def logits(self, prompt: Sequence[int]) -> Tensor:
        """The scores, `[vocabulary]`, of the token that follows the prompt."""
        return self._read_prompt(self._as_tokens(prompt), self._new_cache(len(prompt)))

    def generate(
        self, prompt: Sequence[int], max_new_tokens: int, stop: Collection[int] = ()
    ) -> Iterator[int]:
        """Yield the likeliest next token again and again, up to and including one in `stop`."""
        if max_new_tokens < 0:
            raise ValueError(f"generate: max_new_tokens must not be negative; got {max_new_tokens}")
        tokens = self._as_tokens(prompt)
        cache = self._new_cache(len(prompt) + max_new_tokens)
        if max_new_tokens == 0:
            return
        newest = self._read_prompt(tokens, cache).argmax(keepdim=True)
        position = ad.full(1, len(prompt), device=newest.device)

        # All that changes from step to step lies in tensors, so one recording serves every step.
        @ad.capture
        def step() -> None:
            scores = self._forward(newest, cache, position, position + 1)
            ops.argmax(scores, keepdim=True, out=newest)
            position.add_(1)

        for count in range(max_new_tokens):
            if count:
                step()
            token = newest.item()
            yield token
            if token in stop:
                return

    def _read_prompt(self, tokens: Tensor, cache: _Cache) -> Tensor:
        length = ad.full(1, len(tokens), device=tokens.device)
        return self._forward(tokens, cache, ad.arange(len(tokens), device=tokens.device), length)

    def _forward(self, tokens: Tensor, cache: _Cache, positions: Tensor, length: Tensor) -> Tensor:
        """`length` counts the tokens in the cache once these have been put at their positions."""
        place = _Place(positions, length, *cache.angles_at(positions))
        # Each block's output is added to the residual stream by the norm that follows it.
        x, residual = ops.embedding(tokens, self._embedding), None
        for layer, keys, values in zip(self._layers, cache.keys, cache.values, strict=True):
            x, residual = layer.attention_norm(x, residual)
            x = layer.attend(x, keys, values, place)
            x, residual = layer.mlp_norm(x, residual)
            x = layer.down(ops.swiglu(layer.gate(x), up=layer.up(x)))
        x, _ = self._norm(x, residual)
        return self._head(x[-1])

    def _as_tokens(self, prompt: Sequence[int]) -> Tensor:
        if len(prompt) == 0:
            raise ValueError("the prompt must have at least one token")
        return ad.tensor(prompt, ad.int64, self._embedding.device)

    def _new_cache(self, capacity: int) -> _Cache:
        return _Cache(self._config, capacity, self._embedding.dtype, self._embedding.device)


class _Layer:
    def __init__(self, layer: Any, config: Any, weights: _Weights) -> None:
        attention, mlp = layer.self_attn, layer.mlp
        self.head_size: int = config.head_dim
        self.attention_norm = _Norm(layer.input_layernorm, weights)
        self.query = _Linear(attention.q_proj, weights)
        self.key = _Linear(attention.k_proj, weights)
        self.value = _Linear(attention.v_proj, weights)
        self.output = _Linear(attention.o_proj, weights)
        self.mlp_norm = _Norm(layer.post_attention_layernorm, weights)
        self.gate = _Linear(mlp.gate_proj, weights)
        self.up = _Linear(mlp.up_proj, weights)
        self.down = _Linear(mlp.down_proj, weights)

    def attend(self, x: Tensor, keys: Tensor, values: Tensor, place: _Place) -> Tensor:
        count = x.shape[0]
        by_head = (1, count, -1, self.head_size)
        q = self.query(x).reshape(by_head).transpose(1, 2)
        k = self.key(x).reshape(by_head).transpose(1, 2)
        v = self.value(x).reshape(by_head).transpose(1, 2)
        q = q.rotary_embedding(cos=place.cos, sin=place.sin)
        k = k.rotary_embedding(cos=place.cos, sin=place.sin)
        keys.index_copy_(2, place.positions, k)
        values.index_copy_(2, place.positions, v)
        mixed = ops.attention(q, keys, values, causal=True, kv_lengths=place.length)
        return self.output(mixed.transpose(1, 2).reshape(count, -1))


class _Place(NamedTuple):
    positions: Tensor
    length: Tensor
    cos: Tensor
    sin: Tensor


class _Cache:
    """Room for the keys and values of `capacity` tokens, and the angles of their positions."""

    def __init__(self, config: Any, capacity: int, dtype: ad.DType, device: ad.Device) -> None:
        shape = (config.num_hidden_layers, 1, config.num_key_value_heads, capacity, config.head_dim)
        self.keys = list(ad.empty(shape, dtype=dtype, device=device))
        self.values = list(ad.empty(shape, dtype=dtype, device=device))
        # Turning the pair (1, 0) by an angle gives its cosine and sine.
        self._pairs = config.head_dim // 2
        unit = ad.zeros(capacity, config.head_dim, device=device)
        unit[:, : self._pairs] = 1
        self._turned = unit.rotary_embedding(**_rotary_options(config))

    def angles_at(self, positions: Tensor) -> tuple[Tensor, Tensor]:
        turned = ops.embedding(positions, self._turned)
        return turned[:, : self._pairs], turned[:, self._pairs :]


class _Linear:
    def __init__(self, module: Any, weights: _Weights) -> None:
        self.weight = weights.of(module.weight)
        self.bias = None if module.bias is None else weights.of(module.bias)

    def __call__(self, x: Tensor) -> Tensor:
        return ops.linear(x, self.weight, self.bias)


class _Norm:
    def __init__(self, module: Any, weights: _Weights) -> None:
        self.weight = weights.of(module.weight)
        self.eps: float = module.variance_epsilon

    def __call__(self, x: Tensor, residual: Tensor | None) -> tuple[Tensor, Tensor]:
        return ops.add_rms_norm(x, residual, weight=self.weight, eps=self.eps)


class _Weights:
    """Takes each parameter once, so that tied weights stay tied on another device."""

    def __init__(self, device: ad.Device | str | None) -> None:
        self._device = device
        self._taken: dict[int, Tensor] = {}

    def of(self, parameter: Any) -> Tensor:
        if id(parameter) not in self._taken:
            self._taken[id(parameter)] = ad.from_dlpack(parameter.detach()).to(self._device)
        return self._taken[id(parameter)]


def _rotary_options(config: Any) -> dict[str, Any]:
    rope = config.rope_parameters
    options = {"theta": rope["rope_theta"]}
    if rope["rope_type"] != "default":
        options |= {"scaling": rope["rope_type"], "scale": rope["factor"]}
    if rope["rope_type"] == "llama3":
        options |= {name: rope[name] for name in ("low_freq_factor", "high_freq_factor")}
        options["original_max_pos"] = rope["original_max_position_embeddings"]
    return options


def _check_supported(config: Any) -> None:
    if config.model_type != "llama":
        raise ValueError(f"Decoder: the model's type must be 'llama'; got {config.model_type!r}")
    rope = config.rope_parameters
    for name, value, supported in (
        ("hidden_act", config.hidden_act, ["silu"]),
        ("rope_type", rope["rope_type"], ["default", "linear", "llama3"]),
        ("partial_rotary_factor", rope.get("partial_rotary_factor", 1), [1]),
        ("quantization_config", getattr(config, "quantization_config", None), [None]),
    ):
        if value not in supported:
            raise ValueError(f"Decoder: the model's {name} must be in {supported}; got {value!r}")
