"""Ordinary networks as a PyTorch user writes them. `framework` is `torch` or `proa`."""

from __future__ import annotations

from itertools import pairwise
from typing import Any

HEADS = 4
VOCABULARY = 65
CONTEXT = 64


def mlp(framework: Any) -> Any:
    nn = framework.nn
    return nn.Sequential(
        *(nn.Linear(784, 512), nn.ReLU()),
        *(nn.Linear(512, 512), nn.ReLU()),
        *(nn.Linear(512, 10), nn.LogSoftmax(dim=1)),
    )


def convnet(framework: Any) -> Any:
    nn, layers = framework.nn, []
    for inputs, outputs in pairwise([3, 32, 64, 128]):
        layers += [nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs)]
        layers += [nn.ReLU(), nn.MaxPool2d(2)]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(128 * 4 * 4, 10))


def generator(framework: Any) -> Any:
    nn, layers = framework.nn, []
    for inputs, outputs in pairwise([64, 256, 128, 64]):
        stride, padding = (2, 1) if layers else (1, 0)
        layers += [nn.ConvTranspose2d(inputs, outputs, 4, stride, padding, bias=False)]
        layers += [nn.BatchNorm2d(outputs), nn.ReLU()]
    return nn.Sequential(*layers, nn.ConvTranspose2d(64, 3, 4, 2, 1, bias=False), nn.Tanh())


def critic(framework: Any) -> Any:
    nn, layers = framework.nn, []
    for inputs, outputs in pairwise([3, 32, 64, 128]):
        layers += [nn.Conv2d(inputs, outputs, 4, 2, 1), nn.LeakyReLU(0.2, inplace=True)]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(128 * 4 * 4, 1))


def gpt(framework: Any, width: int = 128, depth: int = 4) -> Any:
    nn, F = framework.nn, framework.nn.functional

    class Block(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
            self.qkv, self.mix = nn.Linear(width, 3 * width), nn.Linear(width, width)
            self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

        def forward(self, x: Any) -> Any:
            batch, length, _ = x.shape
            parts = self.qkv(self.norm1(x)).split(width, dim=2)
            q, k, v = (part.view(batch, length, HEADS, -1).transpose(1, 2) for part in parts)
            heads = F.scaled_dot_product_attention(q, k, v, is_causal=True)
            x = x + self.mix(heads.transpose(1, 2).reshape(batch, length, width))
            return x + self.down(F.gelu(self.up(self.norm2(x))))

    class GPT(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.tokens = nn.Embedding(VOCABULARY, width)
            self.places = nn.Embedding(CONTEXT, width)
            self.blocks = nn.Sequential(*(Block() for _ in range(depth)))
            self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, VOCABULARY)

        def forward(self, tokens: Any) -> Any:
            places = framework.arange(tokens.shape[1], device=tokens.device)
            x = self.tokens(tokens) + self.places(places)
            return self.head(self.norm(self.blocks(x)))

    return GPT()


def unet(framework: Any) -> Any:
    nn, F = framework.nn, framework.nn.functional

    def stage(inputs: int, outputs: int) -> Any:
        return nn.Sequential(
            *(nn.Conv2d(inputs, outputs, 3, padding=1), nn.GroupNorm(4, outputs), nn.SiLU()),
            nn.Conv2d(outputs, outputs, 3, padding=1, padding_mode="reflect", bias=False),
            *(nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)),
        )

    class UNet(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.down1, self.down2, self.bottom = stage(3, 16), stage(16, 32), stage(32, 64)
            self.grow = nn.ConvTranspose2d(64, 32, 2, stride=2)
            self.up2, self.up1, self.head = stage(64, 32), stage(48, 16), nn.Conv2d(16, 1, 1)

        def forward(self, images: Any) -> Any:
            fine = self.down1(images)
            coarse = self.down2(F.max_pool2d(fine, 2))
            x = self.grow(self.bottom(F.avg_pool2d(coarse, 2)))
            x = self.up2(framework.cat([coarse, x], dim=1))
            x = F.interpolate(x, scale_factor=2, mode="bilinear", align_corners=True)
            return self.head(self.up1(framework.cat([fine, x], dim=1)))

    return UNet()


def lstm(framework: Any, width: int = 128) -> Any:
    nn = framework.nn

    class Reader(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.tokens = nn.Embedding(VOCABULARY, width)
            self.lstm = nn.LSTM(width, width, num_layers=2, batch_first=True)
            self.head = nn.Linear(width, VOCABULARY)

        def forward(self, tokens: Any) -> Any:
            return self.head(self.lstm(self.tokens(tokens))[0])

    return Reader()
