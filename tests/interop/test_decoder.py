import copy
import functools
import runpy
from pathlib import Path

import pytest
import torch
import transformers

import adapter as ad
from interop.decoder import Decoder
from tests.support import ROOT, get, run_python

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
GRANITE = "ibm-granite/granite-3.1-1b-a400m-instruct"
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


SMALL = {
    "vocab_size": 211,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "initializer_range": 0.15,
}
GRANITE_OPTIONS = {
    "num_local_experts": 6,
    "num_experts_per_tok": 2,
    "embedding_multiplier": 3.0,
    "attention_multiplier": 0.11,
    "residual_multiplier": 0.6,
    "logits_scaling": 1.7,
}


def random_model(config):
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config).eval().requires_grad_(False)
    for parameter in model.parameters():
        if parameter.ndim == 1:
            parameter += 0.2 * torch.randn_like(parameter)
    return model


def random_llama(**options):
    return random_model(transformers.LlamaConfig(**SMALL | options))


def random_granite(**options):
    config = transformers.GraniteMoeConfig(**SMALL | GRANITE_OPTIONS | options)
    config._experts_implementation = "eager"  # The only one that takes float64.
    return random_model(config)


def biased_llama():
    return random_llama(
        attention_bias=True, mlp_bias=True, head_dim=24, rope_parameters=LLAMA3_ROPE
    )


def tied_llama():
    return random_llama(tie_word_embeddings=True)


def load(name, dtype):
    return transformers.AutoModelForCausalLM.from_pretrained(name, dtype=dtype).requires_grad_(
        False
    )


@functools.cache
def smollm(dtype):
    return load(MODEL, dtype)


def chat(prompt, name=MODEL):
    messages = [{"role": "user", "content": prompt}]
    return tokenizer(name).apply_chat_template(messages, add_generation_prompt=True)["input_ids"]


@functools.cache
def tokenizer(name):
    return transformers.AutoTokenizer.from_pretrained(name)


def their_logits(model, prompt):
    return model(torch.tensor([prompt]), logits_to_keep=1).logits[0, -1]


def their_tokens(model, prompt, count):
    ids = torch.tensor([prompt])
    settings = transformers.GenerationConfig(max_new_tokens=count, do_sample=False, eos_token_id=-1)
    return model.generate(ids, settings, attention_mask=torch.ones_like(ids))[
        0, len(prompt) :
    ].tolist()


def assert_same_model(decoder, model):
    prompt, exact = list(range(3, 210, 3)), copy.deepcopy(model).double()
    expected = their_logits(exact, prompt)
    torch.testing.assert_close(get(decoder.logits(prompt)).double(), expected, rtol=0, atol=2e-5)
    assert list(decoder.generate(prompt, 11)) == their_tokens(model, prompt, 11)
    ids = torch.tensor(prompt[:4])
    expected = exact(ids[None]).logits[0].log_softmax(-1)[range(3), ids[1:]]
    found = get(decoder.log_probabilities(prompt[:4]))
    torch.testing.assert_close(found.double(), expected, rtol=0, atol=2e-5)


@pytest.mark.parametrize("make", [tied_llama, biased_llama, random_granite])
def test_a_random_model_gives_the_same_logits_and_tokens(device, make):
    model = make()
    assert_same_model(Decoder(model, device), model)


def with_rounded_weights(model, largest_code, group=None):
    """The model with the values that symmetric codes can hold, in all but its embedding."""
    model = copy.deepcopy(model)
    model.lm_head.weight = torch.nn.Parameter(model.lm_head.weight.clone(), requires_grad=False)
    for name, weight in model.named_parameters():
        if weight.ndim > 1 and "embed" not in name and "router" not in name:
            size, code = (None, 127) if "head" in name else (group, largest_code)
            groups = weight.view(-1, size or weight.shape[-1])
            scales = groups.abs().amax(1, keepdim=True) / code
            groups.copy_((groups / scales).round() * scales)
    return model


@pytest.mark.parametrize(
    ("make", "scheme", "rounding"),
    [
        (biased_llama, "int4", (7, 32)),
        (random_granite, "int8", (127,)),
        pytest.param(tied_llama, "int8", (127,), marks=pytest.mark.full),
        pytest.param(random_granite, "int4", (7, 32), marks=pytest.mark.full),
    ],
)
def test_a_quantized_model_is_the_model_with_rounded_weights(device, make, scheme, rounding):
    model = make()
    rounded = with_rounded_weights(model, *rounding)
    assert_same_model(Decoder(model, device, quantize=scheme), rounded)


@pytest.mark.parametrize("make", [tied_llama, random_granite])
def test_int8_activations_change_the_scores_a_little(make):
    exact, lossy = (
        get(Decoder(make(), quantize="int4", compute_mode=mode).log_probabilities([5, 9, 77, 3]))
        for mode in ("exact_fp", "int8")
    )
    assert 0 < (exact - lossy).abs().max() < 0.1


def test_the_scheme_must_fit_the_widths():
    assert Decoder(random_llama()).scheme is None
    assert Decoder(random_llama(), quantize="int4").scheme == "int4_g32"
    assert Decoder(random_llama(intermediate_size=128), quantize="int4").scheme == "int4_g64"
    with pytest.raises(ValueError, match=r"'q4_k' do not divide .*\[64, 96\].* 'int4_g32', 'q8_0'"):
        Decoder(random_llama(), quantize="q4_k")
    with pytest.raises(ValueError, match=r"'int4' do not divide .* include 'int8'$"):
        Decoder(random_llama(intermediate_size=104), quantize="int4")
    with pytest.raises(ValueError, match=r"scheme must be .*'int3'"):
        Decoder(random_llama(), quantize="int3")
    with pytest.raises(ValueError, match="compute_mode 'int8' needs weights to quantize"):
        Decoder(random_llama(), compute_mode="int8")
    with pytest.raises(ValueError, match=r"compute_mode must be .*'fast'"):
        Decoder(random_llama(), quantize="int8", compute_mode="fast")


def test_the_bytes_that_a_token_reads():
    attention, head, router, expert = 64 * (64 + 32 + 32 + 64), 211 * 64, 6 * 64, 3 * 96 * 64
    dense, sparse = (Decoder(make()).bytes_per_token for make in (random_llama, random_granite))
    assert dense == 4 * (head + 2 * (attention + expert))
    assert sparse == 4 * (head + 2 * (attention + router + 2 * expert))
    packed = Decoder(random_llama(), quantize="q4_0").bytes_per_token
    assert packed == head + 4 * 211 + 2 * (attention + expert) * 18 // 32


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


def first_then_full(first, *others):
    return [first, *(pytest.param(other, marks=pytest.mark.full) for other in others)]


@pytest.mark.parametrize("prompt", first_then_full(*PROMPTS[:3]))
def test_smollm_gives_the_same_64_tokens_in_float32(prompt):
    model, prompt = smollm(torch.float32), chat(prompt)
    ours = list(Decoder(model).generate(prompt, 64))
    # If each is transformers' choice after those before it, it would have generated them all.
    theirs = model(torch.tensor([prompt + ours[:-1]]), logits_to_keep=64).logits[0].argmax(-1)
    assert len(ours) == 64 and ours == theirs.tolist()


@pytest.mark.full
def test_granite_gives_the_same_32_tokens_in_float32():
    model, prompt = load(GRANITE, torch.float32), chat(PROMPTS[0], GRANITE)
    expected = their_tokens(model, prompt, 32)
    assert len(expected) == 32 and list(Decoder(model).generate(prompt, 32)) == expected


def test_smollm_in_bfloat16_is_as_close_to_float32_as_pytorch():
    """It takes many prompts: much of either's error is one random shift of all of the logits."""
    model, prompts = smollm(torch.bfloat16), list(map(chat, PROMPTS))
    ratio = error_ratio(Decoder(model), model, smollm(torch.float32), prompts)
    print(f"RMS error, as a multiple of PyTorch's: {ratio:.3f}")
    assert ratio <= 1.25


@pytest.mark.parametrize("make", [random_llama, random_granite])
def test_the_weights_are_shared_and_decoding_copies_nothing(make):
    model = make()
    decoder = Decoder(model)
    tokens = decoder.generate([1, 2, 3], 2)
    next(tokens)
    assert ad.explain(next, tokens).copies == ()
    for parameter in model.parameters():
        before = decoder.logits([1, 2]).tolist()
        parameter *= 1.5
        assert decoder.logits([1, 2]).tolist() != before


def test_generation_stops_and_refuses_bad_input():
    decoder = Decoder(random_llama())
    first, second, *_ = decoder.generate([5, 6], 4)
    assert list(decoder.generate([5, 6], 4, stop=[second])) == [first, second]
    with pytest.raises(ValueError, match="at least one token"):
        decoder.logits([])
    with pytest.raises(IndexError, match="holds 211"):
        decoder.logits([211])
    with pytest.raises(IndexError, match="holds 211"):
        decoder.log_probabilities([1, 211])
    assert decoder.log_probabilities([1]).shape == (0,)
    with pytest.raises(ValueError, match=r"hidden_act .*'gelu'"):
        Decoder(random_llama(hidden_act="gelu"))


def run_demo(monkeypatch, capsys, *arguments):
    monkeypatch.setattr("sys.argv", ["generate.py", "--device=cpu", *arguments])
    runpy.run_path(str(ROOT / "examples/generate.py"), run_name="__main__")
    return capsys.readouterr().out


def test_the_demo_with_a_model_in_a_folder(monkeypatch, capsys):
    folder = Path(transformers.utils.cached_file(MODEL, "config.json")).parent
    options = [f"--model={folder}", "--dtype=float32", "--max-new-tokens=8"]
    output = run_demo(monkeypatch, capsys, "What is the capital of France?", *options)
    assert "Paris" in output and output.count("tokens/s") == 2


def test_the_demo_quantizes_a_mixture_of_experts(monkeypatch, capsys, tmp_path):
    random_granite(vocab_size=len(tokenizer(MODEL))).save_pretrained(tmp_path)
    tokenizer(MODEL).save_pretrained(tmp_path)
    options = [f"--model={tmp_path}", "--dtype=float32", "--max-new-tokens=3"]
    output = run_demo(monkeypatch, capsys, *options, "--quantize=int4", "--compute-mode=int8")
    assert "adapter (int4_g32) on cpu" in output
    with pytest.raises(SystemExit, match="schemes that fit include 'int8'"):
        run_demo(monkeypatch, capsys, *options, "--quantize=q6_k")


@pytest.mark.full
@pytest.mark.parametrize("option", ["--dtype=float16", "--quantize=int8", f"--model={GRANITE}"])
def test_the_demo_as_a_script(option):
    options = [option, "--device=cpu", "--max-new-tokens=12"]
    output = run_python("examples/generate.py", "What is the capital of France?", *options).stdout
    assert "Paris" in output and output.count("tokens/s") == 2
