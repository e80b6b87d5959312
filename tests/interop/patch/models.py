"""Small random models, and what patching must run for each."""

import pytest
import torch
import transformers

SMALL = {
    "vocab_size": 96,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "max_position_embeddings": 64,
    "initializer_range": 0.12,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": None,
}
WINDOW = {"sliding_window": 5}
ALTERNATING = WINDOW | {"layer_types": ["sliding_attention", "full_attention"]}
ROUTED = {"num_experts_per_tok": 2, "num_local_experts": 4}
LATENT = {
    "q_lora_rank": 32,
    "kv_lora_rank": 32,
    "qk_rope_head_dim": 8,
    "qk_nope_head_dim": 8,
    "v_head_dim": 32,
    "head_dim": 8,
    "num_key_value_heads": 4,
    "rope_interleave": False,
    "n_routed_experts": 4,
    "num_experts_per_tok": 2,
    "n_group": 2,
    "topk_group": 1,
    "first_k_dense_replace": 1,
    "moe_intermediate_size": 96,
}
LLAMA = {"linear", "rms_norm", "rotary", "attention", "gate"}
MOE = LLAMA - {"gate"} | {"experts"}
PLAIN = {"linear", "layer_norm", "attention"}
ARCHITECTURES = {
    "llama": ({}, LLAMA),
    "mistral": (WINDOW, LLAMA),
    "qwen2": (ALTERNATING | {"use_sliding_window": True}, LLAMA),
    "qwen3": ({}, LLAMA),
    "gemma2": (ALTERNATING | {"attn_implementation": "eager"}, LLAMA - {"attention"}),
    "gemma3_text": (ALTERNATING, LLAMA),
    "phi3": (WINDOW | {"partial_rotary_factor": 0.5}, LLAMA),
    "olmo2": ({}, LLAMA),
    "glm": ({}, LLAMA),
    "cohere": ({}, LLAMA - {"rms_norm"} | {"layer_norm"}),
    "gpt2": ({"num_key_value_heads": None, "head_dim": None}, PLAIN),
    "gpt_neox": ({}, PLAIN | {"rotary"}),
    "mixtral": (WINDOW | ROUTED, MOE),
    "qwen2_moe": (
        {"num_experts": 4, "num_experts_per_tok": 2}
        | dict.fromkeys(["moe_intermediate_size", "shared_expert_intermediate_size"], 96),
        MOE | {"gate"},
    ),
    "granitemoe": (ROUTED | {"attention_multiplier": 0.11}, MOE),
    "deepseek_v3": (LATENT, MOE | {"gate"}),
    "gpt_oss": (ALTERNATING | ROUTED | {"swiglu_limit": 1.5}, MOE - {"attention"}),
}
# CUDA PyTorch cannot run in the simulator.
on_torch_devices = pytest.mark.parametrize(
    "device",
    [pytest.param("cpu", marks=pytest.mark.cpu), pytest.param("cuda:0", marks=pytest.mark.cuda)],
)


def random_model(name="llama", device="cpu", **changes):
    options = SMALL | ARCHITECTURES.get(name, [{}])[0] | changes
    attention = options.pop("attn_implementation", None)
    config = transformers.AutoConfig.for_model(name, **options)
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation=attention)
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if parameter.ndim == 1 or name.endswith("bias"):  # Ones and zeros would hide faults.
                parameter += 0.2 * torch.randn_like(parameter)
    return model.eval().to(device)


def prompts(device="cpu", padding=(0, 0), length=12):
    """Each row is padded on the left."""
    ids = torch.randint(2, 96, (len(padding), length), generator=torch.Generator().manual_seed(1))
    mask = (torch.arange(length) >= torch.tensor(padding)[:, None]).long()
    return {"input_ids": (ids * mask).to(device), "attention_mask": mask.to(device)}


@torch.no_grad()
def logits(model, padding=(0, 0)):
    batch = prompts(model.device, padding)
    return model(**batch).logits[batch["attention_mask"].bool()]


def generated_logits(model, padding=(0, 0), **options):
    found = model.generate(
        **prompts(model.device, padding),
        **{"max_new_tokens": 4, "do_sample": False, "disable_compile": True} | options,
        output_logits=True,
        return_dict_in_generate=True,
    )
    return torch.stack(found.logits)


def assert_same(actual, expected):
    """Up to float32's rounding, which grows with the largest value."""
    torch.testing.assert_close(actual, expected, rtol=0, atol=2e-5 * expected.abs().max().item())
