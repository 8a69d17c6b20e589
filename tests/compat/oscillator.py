"""A physics-informed network for u'' + 4u = 0, u(0) = 1, u'(0) = 0, as written for PyTorch."""

import argparse

import numpy as np
import torch
import torch.backends.cudnn as cudnn
import torch.nn.functional as F
from torch import nn
from torch.autograd import Variable, grad
from torch.nn.parallel import DistributedDataParallel
from torch.optim.lr_scheduler import CosineAnnealingLR

parser = argparse.ArgumentParser()
parser.add_argument("--compile", action="store_true")
options = parser.parse_args()

device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
torch.set_default_dtype(torch.float64)
torch.cuda.manual_seed_all(0)
cudnn.benchmark = True

model = nn.Sequential(nn.Linear(1, 12), nn.Tanh(), nn.Linear(12, 1)).to(device)
assert not isinstance(model, DistributedDataParallel)
weights = np.random.default_rng(0).normal(size=37)  # the same under either library
nn.utils.vector_to_parameters(torch.from_numpy(weights), model.parameters())
t = Variable(torch.linspace(0, 1, 24).view(-1, 1), requires_grad=True)


def residual():
    u = model(t)
    (du,) = grad(u, t, torch.ones_like(u), create_graph=True)
    (ddu,) = grad(du.sum(), t, create_graph=True)
    return F.mse_loss(ddu, -4 * u) + (u[0, 0] - 1) ** 2 + du[0, 0] ** 2


optimizer = torch.optim.RMSprop(model.parameters(), lr=0.02)
scheduler = CosineAnnealingLR(optimizer, 20)
scaler = torch.amp.GradScaler(enabled=False)


def step():
    optimizer.zero_grad()
    with torch.autocast(device.type, enabled=False):
        loss = residual()
    scaler.scale(loss).backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    scaler.step(optimizer)
    scaler.update()
    return loss.detach()


if options.compile:
    step = torch.compile(step, mode="max-autotune", dynamic=False)
for _ in range(20):
    print(f"{step():.12e}")
    scheduler.step()

polisher = torch.optim.LBFGS(model.parameters(), max_iter=200, line_search_fn="strong_wolfe")


def closure():
    polisher.zero_grad()
    loss = residual()
    loss.backward()
    return loss


polisher.step(closure)
with torch.no_grad():
    print((model(t) - torch.cos(2 * t)).abs().max().item())
