"""`scaled_dot_product_attention` against PyTorch's, across tiles and threads."""

import numpy as np
import pytest
import torch

import proa
from proa import _C_ops as ops
from proa import static
from proa.nn import functional as F
from tests.ops.rows.attention import attention as by_definition
from tests.pytorch_twins import MODES, assert_close, convert, normal
from tests.test_kernels import run_script, threads  # noqa: F401


def operands(batch, queries, keys, depth=8, value_depth=8, shared=None):
    shared = batch if shared is None else shared
    return [
        normal(*batch, queries, depth),
        normal(*shared, keys, depth, seed=1),
        normal(*shared, keys, value_depth, seed=2),
    ]


def differentiated(library, arrays, function=None, wrap=lambda function: function, **options):
    """With the heads transposed in memory, as a projection leaves them."""
    function = function or library.nn.functional.scaled_dot_product_attention

    def step(*tensors):
        output = function(*tensors, **options)
        floats = [x for x in tensors if x.requires_grad]
        return output, library.autograd.grad((output * output.detach().cos()).sum(), floats)

    tensors = [convert(library, x) for x in arrays]
    tensors = [x.transpose(0, -2).contiguous().transpose(0, -2) for x in tensors]
    return wrap(step)(*[x.requires_grad_(x.is_floating_point()) for x in tensors])


CASES = {
    "short": (operands((2, 3), 16, 16), {}),
    "causal": (operands((2,), 64, 64, 32, 32), {"is_causal": True}),
    "causal-long": (operands((1,), 301, 301, 5, 19), {"is_causal": True, "scale": 2.0}),
    "causal-fewer-keys": (operands((), 150, 110), {"is_causal": True}),
    "causal-fewer-queries": (operands((5,), 49, 200), {"is_causal": True}),
    "one-query": (operands((2, 2), 1, 250, 16, 3), {}),
    "bool-mask": ([*operands((2, 2), 97, 103), normal(97, 103) > -0.5], {}),
    "padding-mask": ([*operands((2, 2), 50, 200), normal(2, 1, 1, 200) > 0], {}),
    "float-mask": ([*operands((3, 2), 51, 99), normal(2, 51, 99)], {}),
    "mask-per-key": ([*operands((3, 2), 11, 99), normal(3, 1, 1, 99)], {}),
    "shared-keys": (operands((2, 3), 9, 7, shared=(1, 1)), {}),
    "grouped": ([*operands((2, 6), 9, 7, shared=(2, 2)), normal(6, 1, 7)], {"enable_gqa": True}),
}


@pytest.mark.usefixtures("threads")
@pytest.mark.parametrize("dtype, tolerance", [(np.float64, 1e-11), (np.float32, 5e-5)])
@pytest.mark.parametrize("case", CASES)
def test_follows_pytorch(case, dtype, tolerance):
    arrays, options = CASES[case]
    arrays = [x if x.dtype == bool else x.astype(dtype) for x in arrays]
    ours, theirs = (differentiated(library, arrays, **options) for library in (proa, torch))
    assert_close(ours, theirs, tolerance, tolerance * 4)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("as_float", [False, True])
def test_a_query_that_sees_no_key_gives_zeros(mode, as_float):
    mask = np.ones((3, 120), bool)
    mask[1], mask[2, :100] = False, False
    arrays = [*operands((), 3, 120), np.where(mask, 0, -np.inf) if as_float else mask]
    output, gradients = differentiated(proa, arrays, wrap=MODES[mode])
    assert not output[1].any() and not gradients[0][1].any()
    assert all(x.isfinite().all() for x in (output, *gradients))


def test_a_row_of_huge_equal_scores_shares_its_gradient():
    value = proa.ones(4, 1, requires_grad=True)
    mask = proa.full((1, 4), -3e38)
    F.scaled_dot_product_attention(proa.ones(1, 2), proa.ones(4, 2), value, mask).backward()
    assert value.grad.flatten().tolist() == [0.25] * 4


@pytest.mark.usefixtures("threads")
def test_dropout_across_tiles():
    arrays = [*operands((2,), 60, 130), normal(2, 60, 130) > -1]

    def attend(op):
        return lambda q, k, v, keep: op(q, k, v, None, keep, True, 0.5, 1.25)[0]

    ours = differentiated(proa, arrays, attend(ops.attention))
    assert_close(ours, differentiated(torch, arrays, attend(by_definition)))


@pytest.mark.parametrize("mode", MODES)
def test_dropout_keeps_the_mean_and_draws_anew(mode):
    proa.manual_seed(0)
    zeros, value = proa.zeros(200, 1), proa.eye(200)
    attend = MODES[mode](lambda: F.scaled_dot_product_attention(zeros, zeros, value, None, 0.25))
    weights = attend() * 200
    assert np.unique(weights.numpy().round(4)).tolist() == pytest.approx([0, 1.3333])
    assert weights.mean().item() == pytest.approx(1, abs=0.02)
    assert not proa.equal(attend() * 200, weights)


def test_a_program_with_symbolic_sizes_keeps_it_whole():
    program = static.Program()
    with static.program_guard(program):
        x = static.data("x", [None, 2, None, 8], proa.float64)
        y = F.scaled_dot_product_attention(x, x, x, is_causal=True)
        (slope,) = static.gradients([y.square().sum()], [x])
    array = normal(3, 2, 70, 8)
    (found,) = static.Executor().run(program, feed={"x": array}, fetch_list=[slope])
    x = convert(torch, array).requires_grad_()
    torch.nn.functional.scaled_dot_product_attention(
        x, x, x, is_causal=True
    ).square().sum().backward()
    assert_close(convert(proa, found), x.grad)


@pytest.mark.parametrize("wrapper", ["", "proa.compile"])
def test_memory_is_linear_in_length(wrapper):
    # The scores alone would take 64 MB.
    run_script(f"""
        import proa
        from proa.nn import functional as F

        def slope(x):
            y = F.scaled_dot_product_attention(x, x, x, is_causal=True)
            return proa.autograd.grad(y.square().sum(), x)

        {wrapper}(slope)(proa.ones(4096, 4, requires_grad=True))
        assert sum(proa._C.memory_stats()) < 8e6
    """).check_returncode()


@pytest.mark.parametrize(
    "shapes, options, message",
    [
        ([(3,), (3,), (3,)], {}, "must each have 2 dimensions"),
        ([(2, 4, 3), (3, 4, 3), (3, 4, 3)], {}, "do not broadcast"),
        ([(3, 4, 3), (2, 4, 3), (2, 4, 3)], {"enable_gqa": True}, "must divide those of query"),
        ([(4, 3), (5, 3), (5, 3), (5, 4)], {}, r"mask \(5, 4\) does not broadcast"),
    ],
)
def test_bad_shapes(shapes, options, message):
    with pytest.raises(proa.ShapeError, match=message):
        F.scaled_dot_product_attention(*map(proa.zeros, shapes), **options)


def test_operands_with_symbols_of_their_own():
    arrays = dict(zip("qkv", operands((3,), 4, 5), strict=True)) | {"mask": normal(3, 1, 5)}
    program = static.Program()
    with static.program_guard(program):
        given = [
            static.data(name, [None, None, x.shape[2]], proa.float64) for name, x in arrays.items()
        ]
        y = F.scaled_dot_product_attention(*given)
    (found,) = static.Executor().run(program, feed=arrays, fetch_list=[y])
    expected = torch.nn.functional.scaled_dot_product_attention(*convert(torch, [*arrays.values()]))
    assert_close(convert(proa, found), expected)
