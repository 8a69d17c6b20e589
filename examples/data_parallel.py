"""Solves Poisson's equation on several processes, each with its own share of the points.

    mpiexec -n 2 python examples/data_parallel.py

The equation is -(u_xx + u_yy) = 2 pi^2 sin(pi x) sin(pi y) on the unit square, with u = 0 on its
edges. Any number of ranks that divides the points takes the same steps, up to rounding.
"""

import argparse

import proa
import proa.distributed as dist
from proa import nn
from proa.autograd import grad
from proa.nn.parallel import DistributedDataParallel

POINTS = 6000


class Solution(nn.Module):
    """u(x, y), in a form that is zero on the edges whatever the weights."""

    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(
            nn.Linear(2, 32), nn.Tanh(), nn.Linear(32, 32), nn.Tanh(), nn.Linear(32, 1)
        )

    def forward(self, points):
        x, y = points.unbind(1)
        return 16 * x * (1 - x) * y * (1 - y) * self.net(2 * points - 1).squeeze(1)


def exact(points):
    x, y = points.unbind(1)
    return proa.sin(proa.pi * x) * proa.sin(proa.pi * y)


def loss_at(points, model):
    source = 2 * proa.pi**2 * exact(points)
    points = points.detach().requires_grad_()
    (slopes,) = grad(model(points).sum(), points, create_graph=True)
    u_xx = grad(slopes[:, 0].sum(), points, create_graph=True)[0][:, 0]
    u_yy = grad(slopes[:, 1].sum(), points, create_graph=True)[0][:, 1]
    return (u_xx + u_yy + source).square().mean()


def report(text):
    if dist.get_rank() == 0:
        print(text, flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--adam-steps", type=int, default=200)
    parser.add_argument("--lbfgs-steps", type=int, default=200)
    arguments = parser.parse_args()

    dist.init_process_group()
    proa.manual_seed(0)
    points = proa.rand(POINTS, 2).tensor_split(dist.get_world_size())[dist.get_rank()]
    model = DistributedDataParallel(Solution())
    report(f"ranks: {dist.get_world_size()}, threads of each: {proa.get_num_threads()}")

    def closure():
        model.zero_grad()
        loss = loss_at(points, model)
        loss.backward()  # which averages the gradients over the ranks
        return loss

    adam = proa.optim.Adam(model.parameters(), lr=0.01)
    adam_step = proa.compile(lambda: adam.step(closure), fullgraph=True)
    for step in range(arguments.adam_steps):
        loss = adam_step().detach()
        if step % 50 == 0:
            dist.all_reduce(loss, dist.ReduceOp.AVG)
            report(f"loss at step {step}: {loss.item():.3e}")

    lbfgs = proa.optim.LBFGS(
        model.parameters(), max_iter=arguments.lbfgs_steps, line_search_fn="strong_wolfe"
    )
    lbfgs.step(proa.compile(closure, fullgraph=True))

    with proa.no_grad():
        samples = proa.rand(2000, 2)
        error = (model(samples) - exact(samples)).norm() / exact(samples).norm()
    report(f"relative error: {error.item():.2e}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
