"""Trains a small GPT to predict the next character of a text, and lets it write.

    python examples/char_gpt.py [--text FILE]

Without a file it learns from the language reference that comes with Python.
"""

import argparse
from pathlib import Path
from pydoc_data.topics import topics

import proa
from proa import nn
from proa.nn import functional as F

BATCH_SIZE = 12
CONTEXT = 64
LEARNING_RATE = 3e-3


class CharGPT(nn.Module):
    def __init__(self, characters, width=128, heads=4, depth=4):
        super().__init__()
        self.characters = nn.Embedding(characters, width)
        self.places = nn.Embedding(CONTEXT, width)
        layer = nn.TransformerEncoderLayer(
            width, heads, 4 * width, 0.0, "gelu", batch_first=True, norm_first=True
        )
        self.layers = nn.TransformerEncoder(layer, depth, nn.LayerNorm(width))
        self.head = nn.Linear(width, characters)

    def forward(self, text):
        """From (batch, length) characters to logits for the one that follows each."""
        length = text.shape[1]
        x = self.characters(text) + self.places(proa.arange(length))
        causal = nn.Transformer.generate_square_subsequent_mask(length)
        return self.head(self.layers(x, causal, is_causal=True))


def loss_on(model, text, batch_size):
    """The cross entropy of passages that start at random places."""
    starts = proa.randint(len(text) - CONTEXT, (batch_size, 1))
    passages = text[starts + proa.arange(CONTEXT + 1)]
    return F.cross_entropy(model(passages[:, :-1]).flatten(0, 1), passages[:, 1:].flatten())


@proa.no_grad()
def write(model, start, count, temperature=0.7):
    text = start[None]
    for _ in range(count):
        chances = F.softmax(model(text[:, -CONTEXT:])[:, -1] / temperature, -1)
        text = proa.cat([text, proa.multinomial(chances, 1)], 1)
    return text[0, len(start) :]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--text", type=Path, help="a UTF-8 file")
    parser.add_argument("--steps", type=int, default=1500)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", default="cpu", help="such as xla or opencl")
    arguments = parser.parse_args()
    proa.set_default_device(arguments.device)
    print(f"device: {proa.runtime.get_backend(arguments.device).device_name}")

    source = arguments.text.read_text("utf-8") if arguments.text else "\n".join(topics.values())
    if len(source) < 20 * CONTEXT:
        parser.error(f"the text has {len(source)} characters, but needs {20 * CONTEXT}")
    alphabet = sorted(set(source))
    codes = {character: code for code, character in enumerate(alphabet)}
    text = proa.tensor([codes[character] for character in source])
    held_out, training = text[: len(text) // 10], text[len(text) // 10 :]

    proa.manual_seed(arguments.seed)
    model = CharGPT(len(alphabet))
    optimizer = proa.optim.AdamW(model.parameters())
    schedule = proa.optim.lr_scheduler.OneCycleLR(optimizer, LEARNING_RATE, arguments.steps)

    @proa.compile(fullgraph=True)
    def train_step():
        optimizer.zero_grad()
        loss = loss_on(model, training, BATCH_SIZE)
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        return loss.detach()

    for step in range(1, arguments.steps + 1):
        loss = train_step()
        schedule.step()
        if step % 100 == 0:
            print(f"step {step}: loss {loss:.3f}")

    model.eval()
    with proa.no_grad():
        print(f"held-out loss: {loss_on(model, held_out, 64):.3f}")
    print("".join(alphabet[code] for code in write(model, held_out[:CONTEXT], 300).tolist()))


if __name__ == "__main__":
    main()
