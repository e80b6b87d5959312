"""Generate text on the adapter from a PyTorch model's own weights, then time PyTorch on the same."""

from __future__ import annotations

import argparse
import sys
import time
from collections.abc import Iterator
from typing import Any

import torch
import transformers

import adapter as ad
from interop.decoder import Decoder


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default="Explain in simple words why the sky is blue.")
    parser.add_argument(
        "--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a Llama's name or folder"
    )
    parser.add_argument("--dtype", default="bfloat16", choices=["bfloat16", "float16", "float32"])
    parser.add_argument("--device", help="cpu, cuda or cuda:N (default: the GPU if there is one)")
    parser.add_argument("--max-new-tokens", type=int, default=96)
    arguments = parser.parse_args()
    if arguments.max_new_tokens < 1:
        parser.error(f"--max-new-tokens must be at least 1; got {arguments.max_new_tokens}")
    return arguments


def choose_device(asked: str | None) -> ad.Device:
    try:
        return ad.empty(0, device=asked or "cuda").device
    except ad.VendorError as reason:
        if asked:
            raise
        if torch.cuda.is_available():
            print(f"Using the CPU: {reason}", file=sys.stderr)
        return ad.Device("cpu")


def encode(tokenizer: Any, text: str) -> list[int]:
    if tokenizer.chat_template is None:
        return list(tokenizer(text)["input_ids"])
    chat = [{"role": "user", "content": text}]
    return list(tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"])


def pytorch_tokens(model: Any, prompt: list[int], count: int) -> Iterator[int]:
    tokens, cache = torch.tensor([prompt], device=model.device), None
    for _ in range(count):
        with torch.inference_mode():
            output = model(tokens, past_key_values=cache, use_cache=True, logits_to_keep=1)
        tokens, cache = output.logits.argmax(-1), output.past_key_values
        yield int(tokens)


def time_each(tokens: Iterator[int], streamer: Any = None) -> list[float]:
    """The seconds that each token took, without the time spent showing it."""
    seconds, start = [], time.perf_counter()
    for token in tokens:
        seconds.append(time.perf_counter() - start)
        if streamer:
            streamer.put(torch.tensor([token]))
        start = time.perf_counter()
    return seconds


def report(name: str, device: object, seconds: list[float]) -> None:
    first, *rest = seconds
    rate = f"{len(rest) / sum(rest):6.1f} tokens/s, " if rest else ""
    print(f"{name} on {device}: {rate}first token after {first:.2f} s")


def main() -> None:
    arguments = parse_arguments()
    device = choose_device(arguments.device)
    tokenizer = transformers.AutoTokenizer.from_pretrained(arguments.model)
    model = transformers.AutoModelForCausalLM.from_pretrained(
        arguments.model, dtype=arguments.dtype
    )
    if device.type == "cuda" and torch.cuda.is_available():
        model.to(str(device))
    elif device.type == "cuda":
        print("This PyTorch has no CUDA, so the weights are copied to the GPU.", file=sys.stderr)

    decoder = Decoder(model, device)  # Takes the weights by DLPack, where they lie.
    prompt = encode(tokenizer, arguments.prompt)
    stop = model.generation_config.eos_token_id
    stop = stop if isinstance(stop, list) else [stop]
    for warm_up in (decoder.generate(prompt, 2), pytorch_tokens(model, prompt, 2)):
        list(warm_up)

    print(f"> {arguments.prompt}\n")
    streamer = transformers.TextStreamer(tokenizer, skip_special_tokens=True)
    ours = time_each(decoder.generate(prompt, arguments.max_new_tokens, stop), streamer)
    streamer.end()
    print(f"\n{len(ours)} tokens in {arguments.dtype}")
    report("adapter", device, ours)
    report("PyTorch", model.device, time_each(pytorch_tokens(model, prompt, len(ours))))


if __name__ == "__main__":
    try:
        main()
    except (ad.VendorError, ValueError, OSError) as error:
        sys.exit(f"error: {error}")
