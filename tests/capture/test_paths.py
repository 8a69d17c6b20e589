"""What differs from one path through a function to another stays as it is in eager mode."""

import contextlib
import copy
import random
import time

import pytest

import proa
from proa import nn
from proa.autograd import Function, grad
from proa.jit import CaptureError, CaptureWarning

INPUTS = [1.0, 2.0, 3.0], [-1.0, -2.0, 0.5], [0.0, 0.0, 0.0], [19.0, -4.0, 7.0]


def whole(function):
    return proa.compile(function, backends=("cpu",), fullgraph=True)


def plain(value):
    if isinstance(value, proa.Tensor):
        return value.dtype, value.shape, [round(x, 4) for x in value.flatten().tolist()]
    return type(value), list(map(plain, value)) if isinstance(value, list | tuple) else value


def outcome(function, values):
    try:
        return plain(function(proa.tensor(values)))
    except (ArithmeticError, AssertionError, LookupError, NameError, ValueError) as error:
        return type(error)


def unbound_in_a_later_round(x):
    rounds = 0
    while x.sum() > 1:
        if rounds:
            x = x - last  # noqa: F821
        if x[0] > 3:
            last = x / 10  # noqa: F841
        x, rounds = x / 2, rounds + 1
    return x


def bound_whenever_it_is_read(x):
    if x[0] > 0:
        y = x * 2
    return y if x[0] > 0 else x


def a_flag_is_true(x):
    found = False
    if x.sum() > 0:
        found = True
    return found is True, found is not False, found is None


def a_count_divides(x):
    count = 0
    for value in x:
        count += 1 if value > 0 else 0
    return x * (1 / count), 0.5**count


def checks_inside_explicit_blocks(x):
    def halve(count, x):
        assert x[0] < 10
        return count * 2, x / 2

    def solve():
        return proa.static.while_loop(lambda _, x: x.sum() > 1, halve, (1, x))

    return proa.static.cond(x[0] > 0, solve, lambda: (0, x))


def starts_from_none(x):
    previous = None
    while x.sum() > 1:
        if previous is not None:
            x = x - previous / 8
        if x[0] < 0.4:
            break
        previous, x = x, x / 2
    else:
        x = -x
    return x


def converges(x):
    while not proa.allclose(x, x / 2, atol=0.1) and not x.equal(x * 0):
        x = x / 2
    return max(x), min(value * 2 for value in x)


def stacks_until_a_break(x):
    steps = []
    for _ in range(20):
        x = x / 2
        steps.append(x)
        if x.sum() < 1:
            break
    return proa.stack(steps, dim=1), len(steps), steps


def decodes(x):
    tokens = [x]
    while tokens[-1].sum() > 1 and len(tokens) < 6:
        tokens.append(proa.cat(tokens).mean().expand(3) / len(tokens))
    return proa.cat(tokens)


def follows_a_prompt(x):
    pieces = [x]
    while x.sum() > 1:
        x = x / 2
        pieces.append(x[:1])
    return proa.cat(pieces, -1)


def keeps_some(x):
    kept = []
    for value in x:
        if value > 0:
            kept.append(value)
    return proa.stack(kept) if kept else x


@pytest.mark.parametrize(
    "function",
    [
        *(unbound_in_a_later_round, bound_whenever_it_is_read, a_flag_is_true, a_count_divides),
        *(converges, stacks_until_a_break, decodes, follows_a_prompt, keeps_some),
        *(checks_inside_explicit_blocks, starts_from_none),
    ],
)
@pytest.mark.filterwarnings("error")
def test_one_program_serves_every_path(function):
    fast = whole(function)
    for values in INPUTS:
        assert outcome(fast, values) == outcome(function, values)
    assert len(fast.programs) == 1


def test_a_collected_list_has_gradients_of_any_order(compiled):
    def powers(x):
        found, y = [], x
        while y < 20:
            y = y * x
            found.append(y)
        return proa.stack(found).sum()

    x = proa.tensor(3.0, requires_grad=True)
    y, slopes = compiled(powers)(x), []
    for _ in range(3):
        (y,) = grad(y, x, create_graph=True)
        slopes.append(y.item())
    assert slopes == [33, 20, 6]  # of x^2 + x^3


def outgrows_64_bits(x):
    count = 1
    while x.sum() < 1e25:
        x, count = x * 10, count * 10
    return count


def has_a_negative_power(x):
    return 2 ** -(1 if x[0] > 0 else 0)


def suppresses_an_error(x):
    with contextlib.suppress(IndexError):
        x = x[x.long()]
    return x


@pytest.mark.parametrize("function", [outgrows_64_bits, has_a_negative_power, suppresses_an_error])
def test_a_call_that_python_takes_over_warns(function):
    with pytest.warns(CaptureWarning, match="ran eagerly"):
        assert outcome(whole(function), INPUTS[0]) == outcome(function, INPUTS[0])


def asks_which_tensor(x):
    return (x if x[0] > 0 else x * 2) is x


def asks_for_a_type(x):
    return isinstance(x if x[0] > 0 else 0, proa.Tensor)


def changes_a_chosen_list(x):
    first, second = [x], [x * 2]
    chosen = first if x[0] > 0 else second
    first[0] = -x
    return chosen[0]


def writes_to_a_collected_tensor(x):
    steps = []
    while x.sum() > 1:
        x /= 2
        steps.append(x)
    return proa.stack(steps)


def collects_under_two_names(x):
    steps = []
    same = steps
    while x.sum() > 1:
        x = x / 2
        steps.append(x)
    return proa.stack(same)


@pytest.mark.parametrize(
    "function",
    [
        *(asks_which_tensor, asks_for_a_type, changes_a_chosen_list),
        *(writes_to_a_collected_tensor, collects_under_two_names),
    ],
)
def test_what_a_program_cannot_tell_is_left_to_python(function):
    with pytest.warns(CaptureWarning, match="runs lazily"):
        found = outcome(proa.compile(function, backends=("cpu",)), INPUTS[0])
    assert found == outcome(function, INPUTS[0])


class Experts(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(3, 3) for _ in range(4))

    def forward(self, x):
        if x[0] > 5:
            x = self.layers[0](x)
        elif x[0] > 0:
            x = self.layers[1](x)
        else:
            x = self.layers[2](x)
        rounds = 0
        while rounds < x.detach().abs().sum() // 2:
            x, rounds = self.layers[3](x).tanh(), rounds + 9
        return x.square().sum()


def backward_inside(model, optimizer, wrap):
    def step(x):
        optimizer.zero_grad()
        model(x).backward()
        optimizer.step()

    return wrap(step)


def backward_in_a_branch(model, optimizer, wrap):
    def step(x):
        optimizer.zero_grad()
        if x[0] > 0:
            model.layers[0](x).sum().backward()
        model.layers[1](x).sum().backward()
        optimizer.step()
        return model.layers[0].bias.grad is None

    return wrap(step)


def backward_outside(model, optimizer, wrap):
    return backward_inside(wrap(model), optimizer, lambda step: step)


@pytest.mark.parametrize("make", [backward_inside, backward_in_a_branch, backward_outside])
def test_a_layer_that_did_not_run_has_no_gradient_and_no_update(make, compiled):
    proa.manual_seed(0)
    models = [model := Experts(), copy.deepcopy(model)]
    eager, fast = (
        make(model, proa.optim.AdamW(model.parameters(), lr=0.1), wrap)
        for model, wrap in zip(models, (lambda f: f, compiled), strict=True)
    )
    for values in INPUTS * 2:
        assert fast(proa.tensor(values)) == eager(proa.tensor(values))
        for expected, found in zip(*(model.parameters() for model in models), strict=True):
            assert (found.grad is None) == (expected.grad is None)
            assert proa.allclose(found, expected, atol=1e-4)
    assert len(getattr(fast, "programs", ())) <= 1


def test_a_write_to_what_a_backward_reads_is_seen_from_a_block():
    class Scaled(Function):
        @staticmethod
        def forward(ctx, x, scale):
            ctx.scale = scale
            return x * scale

        @staticmethod
        def backward(ctx, slope):
            return slope * ctx.scale, None

    def after_a_branch(x, scale):
        if x > 0:
            x = Scaled.apply(x, scale)
        scale += 1
        return x

    def in_the_next_round(x, scale):
        while x < 9:
            scale += 1
            x = Scaled.apply(x, scale)
        return x

    for function in (after_a_branch, in_the_next_round):
        with pytest.raises(CaptureError, match="modified in place before that runs"):
            whole(function)(proa.tensor(1.0, requires_grad=True), proa.tensor(2.0))


def test_a_gradient_by_a_hooked_result_is_refused():
    def hooked(x):
        y = x * 2
        y.register_hook(lambda slope: slope * 3)
        return y

    x = proa.tensor(1.0, requires_grad=True)
    y = whole(hooked)(x)
    assert grad(y * 5, x, retain_graph=True)[0].item() == 30
    with pytest.raises(RuntimeError, match="hook on one of its results"):
        grad(y * 5, y)


@pytest.mark.parametrize(
    "function",
    [lambda x: x * random.random(), lambda x: x + time.time(), lambda x: (x + 1).numpy()],
)
def test_a_script_is_refused_at_once_where_its_source_shows_why(function):
    with pytest.raises(CaptureError, match=r"(?s)cannot be scripted.*lambda x"):
        proa.jit.script(function)


def test_a_script_may_hold_what_a_python_value_keeps_it_from():
    @proa.jit.script
    def double(x, verbose=False):
        if not verbose:
            return x * 2
        print(x)

    assert double(proa.tensor(2)).item() == 4
