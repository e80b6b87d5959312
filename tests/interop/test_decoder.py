import copy
import functools

import pytest
import torch
import transformers

import adapter as ad
from interop.decoder import Decoder
from tests.support import get, run_python

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPTS = [
    "Explain in simple words why the sky is blue.",
    "Write a Python function that reverses a linked list.",
    "Tell me a story about a lighthouse and a storm.",
    "What is 17 times 23?",
    "Translate 'good morning' into French.",
    "List five rivers in Europe.",
    "Summarise the plot of Hamlet.",
    "How do vaccines work?",
    "Give me a recipe for pancakes.",
    "Why does ice float?",
]
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}


def random_llama(**options):
    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=211,
        hidden_size=64,
        intermediate_size=104,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        initializer_range=0.15,
        **options,
    )
    model = transformers.LlamaForCausalLM(config).eval().requires_grad_(False)
    for parameter in model.parameters():
        if parameter.ndim == 1:
            parameter += 0.2 * torch.randn_like(parameter)
    return model


@functools.cache
def smollm(dtype):
    return transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=dtype).requires_grad_(
        False
    )


def chat(prompt):
    messages = [{"role": "user", "content": prompt}]
    return tokenizer().apply_chat_template(messages, add_generation_prompt=True)["input_ids"]


@functools.cache
def tokenizer():
    return transformers.AutoTokenizer.from_pretrained(MODEL)


def their_logits(model, prompt):
    return model(torch.tensor([prompt]), logits_to_keep=1).logits[0, -1]


def their_tokens(model, prompt, count):
    ids = torch.tensor([prompt])
    settings = transformers.GenerationConfig(max_new_tokens=count, do_sample=False, eos_token_id=-1)
    return model.generate(ids, settings, attention_mask=torch.ones_like(ids))[
        0, len(prompt) :
    ].tolist()


@pytest.mark.parametrize(
    "options",
    [
        {"tie_word_embeddings": True},
        {"attention_bias": True, "mlp_bias": True, "head_dim": 24, "rope_parameters": LLAMA3_ROPE},
    ],
)
def test_a_random_llama_gives_the_same_logits_and_tokens(device, options):
    model, prompt = random_llama(**options), list(range(3, 210, 3))
    decoder = Decoder(model, device)
    expected = their_logits(copy.deepcopy(model).double(), prompt)
    torch.testing.assert_close(get(decoder.logits(prompt)).double(), expected, rtol=0, atol=2e-5)
    assert list(decoder.generate(prompt, 8)) == their_tokens(model, prompt, 8)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_random_llama_in_16_bits_is_as_close_as_pytorch(device, dtype):
    model = random_llama().to(dtype)
    prompts = [list(range(start, 210, 7 + 20 * start)) for start in range(6)]
    assert error_ratio(Decoder(model, device), model, copy.deepcopy(model).float(), prompts) <= 1.25


def error_ratio(decoder, model, in_float32, prompts):
    exact = torch.stack([their_logits(in_float32, prompt) for prompt in prompts])
    ours = torch.stack([get(decoder.logits(prompt)) for prompt in prompts])
    theirs = torch.stack([their_logits(model, prompt) for prompt in prompts])
    return ((ours - exact).norm() / (theirs - exact).norm()).item()


@pytest.mark.parametrize("prompt", PROMPTS[:3])
def test_smollm_gives_the_same_64_tokens_in_float32(prompt):
    model = smollm(torch.float32)
    expected = their_tokens(model, chat(prompt), 64)
    assert len(expected) == 64 and list(Decoder(model).generate(chat(prompt), 64)) == expected


def test_smollm_in_bfloat16_is_as_close_to_float32_as_pytorch():
    model, prompts = smollm(torch.bfloat16), list(map(chat, PROMPTS))
    ratio = error_ratio(Decoder(model), model, smollm(torch.float32), prompts)
    print(f"RMS error, as a multiple of PyTorch's: {ratio:.3f}")
    assert ratio <= 1.25


def test_the_weights_are_shared_and_decoding_copies_nothing():
    model = random_llama()
    decoder = Decoder(model)
    tokens = decoder.generate([1, 2, 3], 2)
    next(tokens)
    assert ad.explain(next, tokens).copies == ()
    model.lm_head.weight.zero_()
    assert not get(decoder.logits([1])).any()


def test_generation_stops_and_refuses_bad_input():
    decoder = Decoder(random_llama())
    first, second, *_ = decoder.generate([5, 6], 4)
    assert list(decoder.generate([5, 6], 4, stop=[second])) == [first, second]
    with pytest.raises(ValueError, match="at least one token"):
        decoder.logits([])
    with pytest.raises(IndexError, match="holds 211"):
        decoder.logits([211])
    with pytest.raises(ValueError, match=r"hidden_act .*'gelu'"):
        Decoder(random_llama(hidden_act="gelu"))


def test_the_demo_with_a_model_in_a_folder(tmp_path):
    smollm(torch.bfloat16).save_pretrained(tmp_path)
    tokenizer().save_pretrained(tmp_path)
    options = [f"--model={tmp_path}", "--dtype=float16", "--device=cpu", "--max-new-tokens=12"]
    output = run_python("examples/generate.py", "What is the capital of France?", *options).stdout
    assert "Paris" in output and output.count("tokens/s") == 2
