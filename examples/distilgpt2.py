"""Continues a text with the pretrained DistilGPT2 (Sanh et al., 2019; Radford et al., 2019).

    pip install huggingface_hub "tokenizers>=1"
    python examples/distilgpt2.py "The sailors set out at dawn, and"

It downloads `distilbert/distilgpt2` from Hugging Face, which is 350 MB.
"""

import argparse

from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import proa
from proa import nn
from proa.nn import functional as F

MODEL = "distilbert/distilgpt2"
CONTEXT = 1024
HEAD_WIDTH = 64


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.ln_1, self.ln_2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.attn = nn.ModuleDict(
            {"c_attn": nn.Linear(width, 3 * width), "c_proj": nn.Linear(width, width)}
        )
        self.mlp = nn.ModuleDict(
            {"c_fc": nn.Linear(width, 4 * width), "c_proj": nn.Linear(4 * width, width)}
        )

    def forward(self, x, past):
        """`past` is None, or the keys and values of all that came before the one token in `x`."""
        heads = self.attn["c_attn"](self.ln_1(x)).unflatten(2, (3, -1, HEAD_WIDTH))
        query, key, value = heads.permute(2, 0, 3, 1, 4).unbind(0)
        if past is not None:
            key, value = proa.cat([past[0], key], 2), proa.cat([past[1], value], 2)
        attended = F.scaled_dot_product_attention(query, key, value, is_causal=past is None)
        x = x + self.attn["c_proj"](attended.transpose(1, 2).flatten(2))
        wide = F.gelu(self.mlp["c_fc"](self.ln_2(x)), approximate="tanh")
        return x + self.mlp["c_proj"](wide), (key, value)


class GPT2(nn.Module):
    """The attributes have the names that the weights were saved under."""

    def __init__(self, vocabulary=50257, width=768, depth=6):
        super().__init__()
        self.wte, self.wpe = nn.Embedding(vocabulary, width), nn.Embedding(CONTEXT, width)
        self.h = nn.ModuleList([Block(width) for _ in range(depth)])
        self.ln_f = nn.LayerNorm(width)

    def forward(self, tokens, pasts=None):
        """The logits of what follows each token, and the `pasts` for the next call."""
        start = 0 if pasts is None else pasts[0][0].shape[2]
        x = self.wte(tokens) + self.wpe(start + proa.arange(tokens.shape[1]))
        presents = []
        for index, block in enumerate(self.h):
            x, present = block(x, None if pasts is None else pasts[index])
            presents.append(present)
        return F.linear(self.ln_f(x), self.wte.weight), presents


def pretrained():
    model, saved = GPT2(), proa.load(hf_hub_download(MODEL, "model.safetensors"))
    weights = {name: saved[f"transformer.{name}"] for name in model.state_dict()}
    # The file has each linear layer's weight as (inputs, outputs).
    model.load_state_dict({name: w.t() if ".c_" in name else w for name, w in weights.items()})
    return model.eval()


@proa.no_grad()
def continuation(model, prompt, count, choices):
    """Yields tokens, each drawn from the likeliest `choices`."""
    tokens, pasts = proa.tensor([prompt]), None
    for _ in range(count):
        logits, pasts = model(tokens, pasts)
        best, candidates = logits[:, -1].topk(choices)
        tokens = candidates.gather(1, proa.multinomial(best.softmax(1), 1))
        yield tokens.item()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("prompt")
    parser.add_argument("--tokens", type=int, default=60, help="how many to write")
    parser.add_argument("--choices", type=int, default=20, help="1 always takes the likeliest")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()

    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json")).compile()
    prompt = tokenizer.encode(arguments.prompt).ids
    if not 0 < len(prompt) <= CONTEXT - arguments.tokens:
        parser.error(f"the prompt has {len(prompt)} tokens; with the new ones, 1 to {CONTEXT} fit")
    model = pretrained()
    proa.manual_seed(arguments.seed)
    written = continuation(model, prompt, arguments.tokens, arguments.choices)
    print(tokenizer.decode([*prompt, *written]))


if __name__ == "__main__":
    main()
