"""One line moves a transformers model onto the adapter, and `generate` stays as it is.

python examples/patch_transformers.py [MODEL]

MODEL is a name on the Hugging Face hub, a folder, or `random` for a tiny Llama.
"""

import sys

import torch
import transformers

from interop.transformers import patch


def main(arguments: list[str]) -> None:
    (name,) = arguments or ["HuggingFaceTB/SmolLM2-135M-Instruct"]
    torch.manual_seed(0)
    if name == "random":
        config = transformers.LlamaConfig(
            vocab_size=96,
            hidden_size=64,
            intermediate_size=96,
            num_attention_heads=4,
            num_hidden_layers=2,
        )
        model = transformers.LlamaForCausalLM(config).eval()
    else:
        model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    model.to("cuda" if torch.cuda.is_available() else "cpu")
    prompt = torch.arange(3, 11, device=model.device)[None]
    before = model.generate(prompt, max_new_tokens=8, do_sample=False)

    print(patch(model))

    after = model.generate(prompt, max_new_tokens=8, do_sample=False)
    print("the same tokens:", torch.equal(before, after))


if __name__ == "__main__":
    main(sys.argv[1:])
