"""Two ranks on halves of each batch, against one process on the whole."""

import copy
import gc
from unittest import mock

import pytest

import proa
import proa.distributed as dist
from proa import nn
from proa.distributed import _gradients
from proa.nn.parallel import DistributedDataParallel
from tests.distributed.models import (
    assert_follows,
    assert_same_on_all_ranks,
    fit,
    half,
    in_mode,
    mlp,
    residual,
    trainer,
    wrapped_and_alone,
)

pytestmark = pytest.mark.ranks(2)

TINY_BUCKETS = {"bucket_cap_mb": 1e-4}


@pytest.mark.parametrize(
    ("loss", "mode"),
    [
        ("fit", "eager"),
        ("fit", "compiled"),
        ("residual", "mixed"),
        ("residual", "lazy"),
        pytest.param("fit", "lazy", marks=pytest.mark.slow),
        pytest.param("residual", "compiled", marks=pytest.mark.slow),
    ],
)
def test_fifty_steps_follow_one_process(loss, mode):
    model, alone = wrapped_and_alone(mlp(2, 8, 8, 1), **TINY_BUCKETS)
    loss_of = {"fit": fit, "residual": residual}[loss]
    step, step_alone = in_mode(mode, trainer(model, loss_of)), trainer(alone, loss_of)
    for _ in range(50):
        batch = proa.randn(32, 2)
        step(half(batch))
        step_alone(batch)
    assert_follows(model, alone)
    assert (model.module[-1].bias.grad is None) == (loss == "residual")
    assert mode != "compiled" or len(step.programs) == 1


def test_a_compiled_model_with_backward_outside():
    model, alone = wrapped_and_alone(mlp(2, 4, 1))
    batch = proa.randn(8, 2)
    trainer(proa.compile(model, fullgraph=True), fit)(half(batch))
    trainer(alone, fit)(batch)
    assert_follows(model, alone)


def test_a_step_that_was_compiled_before_wrapping_notices():
    alone = copy.deepcopy(inner := mlp(2, 1))
    step, batch = proa.compile(lambda x: fit(inner, x).backward(), fullgraph=True), proa.randn(8, 2)
    step(half(batch))
    inner.zero_grad()
    model = DistributedDataParallel(inner)
    step(half(batch))
    fit(alone, batch).backward()
    assert_follows(model, alone)


def test_the_first_rank_gives_parameters_and_buffers():
    proa.manual_seed(dist.get_rank())
    inner = nn.Sequential(nn.Linear(2, 3), nn.BatchNorm1d(3), nn.Linear(3, 1))
    inner(proa.randn(4, 2))
    before = copy.deepcopy(inner.state_dict())
    model = DistributedDataParallel(inner)
    assert list(model.state_dict()) == [f"module.{name}" for name in before]
    assert dist.get_rank() or all(map(proa.equal, before.values(), inner.state_dict().values()))
    for mode in "eager", "mixed", "lazy":
        assert_same_on_all_ranks(model.state_dict().values())
        twice = trainer(model, lambda model, x: fit(model, x) + fit(model, 2 * x))
        in_mode(mode, twice)(proa.randn(4, 2))
    assert_same_on_all_ranks(model.state_dict().values())
    assert inner[1].num_batches_tracked == 7


def test_models_that_differ_are_refused_on_every_rank():
    def tied():
        model = mlp(2, 2, 2)
        model[2].weight = model[0].weight
        return model

    for odd, message in [
        (
            mlp(2, 3, 2),
            r"0.weight is float32 of shape \(2, 2\) on rank 0, but .*\(3, 2\) on rank 1",
        ),
        (mlp(2, 2, 2).double(), "but float64"),
        (mlp(2, 2, 2, 2), "the parameter 4.weight is missing on rank 0"),
        (mlp(2, 2, 2).requires_grad_(False), "and frozen on rank 1"),
        (tied(), "tied to 0.weight on rank 1"),
        (nn.Sequential(nn.Linear(2, 2), nn.ReLU(), nn.Linear(2, 2)), "1 is a Tanh .* a ReLU"),
    ]:
        with pytest.raises(RuntimeError, match=f"models differ: .*{message}"):
            DistributedDataParallel(odd if dist.get_rank() else mlp(2, 2, 2))
    with pytest.raises(RuntimeError, match="find_unused_parameters is False on rank 0"):
        DistributedDataParallel(mlp(2, 2), find_unused_parameters=dist.get_rank() == 1)


@pytest.mark.parametrize("loss", ["fit", "residual"])
def test_buckets_are_reduced_while_backward_still_runs(loss):
    model, works = DistributedDataParallel(mlp(2, 4, 4, 4, 4, 1), bucket_cap_mb=0), []
    side, start, done = dist.new_group(), _gradients.Collective.start, []

    def noted(collective, *arguments):
        work = start(collective, *arguments)
        works.extend([work] * collective.title.startswith("bucket"))
        return work

    def before_the_first_layer(_):
        while not works[0].is_completed():
            pass
        done.append(len(works))
        dist.barrier(side)

    model.module[0].weight.register_hook(before_the_first_layer)
    with mock.patch.object(_gradients.Collective, "start", noted):
        {"fit": fit, "residual": residual}[loss](model, proa.randn(4, 2)).backward()
    assert len(works) == 10 and done[0] >= 6


@pytest.mark.parametrize("mode", ["eager", "mixed", "inside"])
def test_no_sync_accumulates_locally(mode):
    model, alone = wrapped_and_alone(mlp(2, 4, 1))
    first, second = proa.randn(2, 8, 2)
    backward = in_mode(mode, lambda x: fit(model, x).backward())

    def accumulate(first, second):
        model.zero_grad()
        with model.no_sync():
            backward(first)
        own = model.module[0].weight.grad.clone()
        backward(second)
        return own

    step = proa.compile(accumulate, fullgraph=True) if mode == "inside" else accumulate
    for _ in range(2):
        own = step(half(first), half(second))
    (expected,) = proa.autograd.grad(fit(alone, half(first)), alone[0].weight)
    assert proa.allclose(own, expected, atol=1e-6)
    (fit(alone, first) + fit(alone, second)).backward()
    assert_follows(model, alone)
    assert mode != "inside" or len(step.programs) == 1


class Branches(nn.Module):
    def __init__(self):
        super().__init__()
        self.left, self.right, self.never = (nn.Linear(2, 1) for _ in range(3))

    def forward(self, x):
        return self.left(x) if x[0, 0] > 0 else self.right(x)


@pytest.mark.parametrize("mode", ["mixed", pytest.param("lazy", marks=pytest.mark.slow)])
def test_parameters_that_only_some_ranks_use(mode):
    model, alone = wrapped_and_alone(Branches(), find_unused_parameters=True, **TINY_BUCKETS)
    step = in_mode(mode, trainer(model, fit))
    step_alone = trainer(alone, lambda model, x: (fit(model, x[:4]) + fit(model, x[4:])) / 2)
    for signs in (1, -1), (1, 1), (-1, 1), (-1, -1):
        batch = proa.randn(8, 2)
        batch[::4, 0] = proa.tensor(signs)
        step(half(batch))
        step_alone(batch)
        assert_follows(model, alone)


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["eager", "mixed"])
def test_they_are_an_error_unless_asked_for(mode):
    step = in_mode(mode, trainer(DistributedDataParallel(Branches()), fit))
    step(proa.ones(4, 2))
    with pytest.raises(RuntimeError, match=r"only some ranks .* left\.weight; pass find_unused"):
        step(proa.ones(4, 2) - 2 * dist.get_rank())


@pytest.mark.slow
def test_tied_frozen_and_thawed_weights_of_two_dtypes():
    inner = mlp(2, 2, 2, 1)
    inner[2].weight = inner[0].weight
    inner[0].bias.requires_grad = False
    inner.scale = nn.Parameter(proa.tensor(2.0, dtype=proa.float64))
    model, alone = wrapped_and_alone(inner)
    step = in_mode("mixed", trainer(model, lambda model, x: fit(model, x) * inner.scale))
    step_alone = trainer(alone, lambda model, x: fit(model, x) * alone.scale)
    for is_thawed in False, True:
        inner[0].bias.requires_grad = alone[0].bias.requires_grad = is_thawed
        step(half(batch := proa.randn(8, 2)))
        step_alone(batch)
        assert_follows(model, alone)


def test_two_models_and_two_passes_in_one_step():
    pairs = [wrapped_and_alone(mlp(2, 3, size), **TINY_BUCKETS) for size in (2, 1)]

    def passes(first, second, x):
        loss = fit(second, first(x))
        loss.backward(retain_graph=True)
        (3 * loss).backward()

    models, alone = zip(*pairs, strict=True)
    in_mode("mixed", passes)(*models, half(batch := proa.randn(8, 2)))
    passes(*alone, batch)
    for pair in pairs:
        assert_follows(*pair)


class Reentrant(proa.autograd.Function):
    @staticmethod
    def forward(context, layer, x):
        context.layer, context.x = layer, x.detach().requires_grad_()
        return layer(x)

    @staticmethod
    def backward(context, grad):
        with proa.enable_grad():
            context.layer(context.x).backward(grad)
        return None, context.x.grad


def test_a_pass_inside_a_pass_and_a_hook_that_changes_the_gradient():
    pair, batch = wrapped_and_alone(mlp(2, 3, 3, 1), bucket_cap_mb=0), proa.randn(8, 2)
    for layers, x in (pair[0].module, half(batch)), (pair[1], batch):
        layers[4].weight.register_post_accumulate_grad_hook(lambda p: (p.grad.mul_(2), None)[1])
        layers[4](Reentrant.apply(layers[2], layers[0](x))).square().mean().backward()
    assert_follows(*pair)


def test_a_failed_pass_leaves_the_next_one_right():
    model, alone = wrapped_and_alone(mlp(2, 3, 1), bucket_cap_mb=0)
    batch = proa.randn(8, 2)
    with model.module[0].weight.register_hook(lambda _: 1 / 0), pytest.raises(ZeroDivisionError):
        fit(model, half(batch)).backward()
    with pytest.raises(RuntimeError, match="create_graph=True"):
        fit(model, half(batch)).backward(create_graph=True)
    trainer(model, fit)(half(batch))
    trainer(alone, fit)(batch)
    assert_follows(model, alone)


def test_a_copy_averages_too_and_a_dropped_wrapper_does_not():
    model, alone = wrapped_and_alone(mlp(2, 1))
    twin, inner, batch = copy.deepcopy(model), model.module, proa.randn(8, 2)
    fit(twin, half(batch)).backward()
    fit(alone, batch).backward()
    assert_follows(twin, alone)
    del model
    gc.collect()
    if dist.get_rank():
        fit(inner, batch).backward()
        assert proa.equal(inner[0].weight.grad, alone[0].weight.grad)


def test_a_second_wrapper_that_is_dropped_leaves_the_first_at_work():
    model, alone = wrapped_and_alone(mlp(2, 1))
    DistributedDataParallel(model.module)
    copy.copy(model)
    gc.collect()
    fit(model, half(batch := proa.randn(8, 2))).backward()
    fit(alone, batch).backward()
    assert_follows(model, alone)


@pytest.mark.parametrize("mode", ["eager", "compiled"])
def test_a_parameter_that_comes_after_wrapping_is_refused(mode):
    model, alone = wrapped_and_alone(mlp(2, 3, 1))
    forward, batch = in_mode(mode, model), proa.randn(8, 2)
    model.module.fixed = nn.Parameter(proa.ones(()), requires_grad=False)
    forward(batch)
    del model.module.fixed
    model.module[2].load_state_dict(copy.deepcopy(alone[2].state_dict()), assign=True)
    with pytest.raises(RuntimeError, match=r"2\.weight was added or replaced .* wrap again"):
        forward(batch)
    with proa.no_grad():
        model(batch)
    model = DistributedDataParallel(model.module)
    fit(model, half(batch)).backward()
    fit(alone, batch).backward()
    assert_follows(model, alone)


def test_gradients_of_different_parameters_are_never_mixed():
    twins, x = [DistributedDataParallel(mlp(2, 2, 2)) for _ in range(2)], proa.ones(4, 2)
    with pytest.raises(RuntimeError, match=r"same collectives(.|\n)*Sequential #\d"):
        fit(twins[dist.get_rank()], x).backward()
    twins[0].module[2 * dist.get_rank()].requires_grad_(False)
    with pytest.raises(RuntimeError, match=r"same collectives(.|\n)*2 frozen"):
        fit(twins[0], x).backward()


def searched(model, loss_of, mode="eager", params=None, **options):
    params = params or model.parameters()
    optimizer = proa.optim.LBFGS(params, line_search_fn="strong_wolfe", **options)

    def closure():
        optimizer.zero_grad()
        loss = loss_of(model)
        loss.backward()
        return loss

    return optimizer.step(in_mode(mode, closure))


@pytest.mark.parametrize("mode", ["mixed", pytest.param("lazy", marks=pytest.mark.slow)])
def test_lbfgs_searches_on_the_mean_loss(mode):
    model, alone = wrapped_and_alone(mlp(2, 4, 1).double())
    batch = proa.randn(32, 2).double()
    own = half(batch)
    first = searched(model, lambda model: residual(model, own), mode)
    assert proa.allclose(first, searched(alone, lambda model: residual(model, batch)))
    assert residual(alone, batch) < first / 10
    assert_follows(model, alone, 1e-8)


def test_lbfgs_without_the_wrapper():
    model, batch = mlp(2, 4, 1).double(), proa.randn(32, 2).double()
    alone, own = copy.deepcopy(model), copy.deepcopy(model)
    for param in model.parameters():
        param.register_post_accumulate_grad_hook(
            lambda param: dist.all_reduce(param.grad, dist.ReduceOp.AVG)
        )
    searched(model, lambda model: fit(model, half(batch)))
    searched(alone, lambda model: fit(model, batch))
    assert_follows(model, alone, 1e-8)
    if dist.get_rank():  # a closure that does not communicate is the rank's own business
        searched(own, lambda model: fit(model, batch))
        assert proa.equal(own[0].weight, alone[0].weight)


def test_lbfgs_refuses_a_parameter_that_is_not_averaged():
    model, scale = DistributedDataParallel(mlp(2, 1)), nn.Parameter(proa.ones(()))
    own, params = half(proa.randn(8, 2)), [*model.parameters(), scale]
    with pytest.raises(RuntimeError, match="different gradients"):
        searched(model, lambda model: scale * fit(model, own), params=params)


@pytest.mark.slow
def test_a_model_on_a_device():
    inner = mlp(2, 4, 1)
    inner.register_buffer("rank", proa.tensor(dist.get_rank()))
    alone = copy.deepcopy(inner)
    model = DistributedDataParallel(inner.to("xla"), find_unused_parameters=True)
    step, step_alone = in_mode("mixed", trainer(model, residual)), trainer(alone, residual)
    for _ in range(3):
        loss = step(half(batch := proa.randn(8, 2)).to("xla"))
        dist.all_reduce(loss, dist.ReduceOp.AVG)
        assert loss.device.type == "xla" and proa.allclose(loss.cpu(), step_alone(batch))
    own = half(batch).to("xla")
    searched(model, lambda model: fit(model, own), max_iter=2)
    searched(alone, lambda model: fit(model, batch), max_iter=2)
    assert inner.rank.item() == 0
    assert_follows(model.cpu(), alone, 1e-4)
