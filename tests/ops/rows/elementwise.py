import torch
import torch.nn.functional as F

from proa import DTypeError, ShapeError
from tests.ops.table import (
    INF,
    NAN,
    NON_FLOATS,
    Bad,
    Given,
    Row,
    T,
    anywhere,
    nonzero,
    positive,
    slope_of,
    unit,
)

aten = torch.ops.aten

POINTS = [0.0, -0.0, 0.5, -0.5, 1.0, -1.0, 2.5, -2.0, 30.0, -30.0, 1000.0, -1000.0, INF, -INF, NAN]
PAIRED = [0.0, 0.5, 1.0, -1.0, 2.0, -3.0, INF, -INF, NAN]
WHOLE = [1, -1, 2, -2, 7, -7, 127, -127]
MISMATCH = r"shapes \(2, 3\) and \(4,\) do not broadcast"


def unary(op, domain=anywhere, *parameters, reference=None, points=POINTS, **options):
    # 37 elements fill whole vectors and leave a tail.
    samples = [(T(*shape, domain=domain), *parameters) for shape in [(3, 37), (), (0, 3)]]
    singular = [(Given(points), *parameters)]
    return Row(op, reference or getattr(torch, op), samples, singular, **options)


def with_numbers(reference):
    """PyTorch's functions take a number in few places; a 0-d tensor of its dtype is the same."""

    def call(*arguments):
        *before, a, b = arguments
        if not isinstance(a, torch.Tensor) or not isinstance(b, torch.Tensor):
            dtype = torch.result_type(a, b)
            a, b = (
                x if isinstance(x, torch.Tensor) else torch.tensor(x, dtype=dtype) for x in (a, b)
            )
        return reference(*before, a, b)

    return call


def widened(reference):
    """Converts the operands first, and rounds once: PyTorch rounds 16-bit floats at each step."""

    def call(a, b):
        dtype = torch.result_type(a, b)
        wide = torch.promote_types(dtype, torch.float32) if dtype.is_floating_point else dtype
        result = reference(torch.as_tensor(a, dtype=wide), torch.as_tensor(b, dtype=wide))
        return result.to(dtype) if dtype.is_floating_point else result

    return call


def pairs(left, right):
    shapes = [((3, 37), (3, 37)), ((2, 1, 3), (4, 1)), ((2, 3), ()), ((), ()), ((0, 3), (1,))]
    return [(T(*a, domain=left), T(*b, domain=right)) for a, b in shapes]


def binary(op, left=anywhere, right=anywhere, *, reference=None, bad=(), **options):
    samples = [*pairs(left, right), (T(5, domain=left), 1.3), (0.7, T(5, domain=right))]
    singular = [
        (Given([[x] * len(PAIRED) for x in PAIRED]), Given([PAIRED] * len(PAIRED))),
        (Given([[x] for x in [0, *WHOLE]], torch.int8), Given(WHOLE, torch.int8)),
    ]
    bad = [Bad((T(2, 3), T(4)), ShapeError, MISMATCH), *bad]
    reference = reference or with_numbers(getattr(torch, op))
    return Row(op, reference, samples, singular, bad, **options)


def division(op, reference=None):
    by_zero = (Given([1, 2], torch.int32), Given([1, 0], torch.int32))
    bad = [Bad(by_zero, ZeroDivisionError, "by zero")]
    return binary(
        op, anywhere, nonzero, reference=widened(reference or getattr(torch, op)), bad=bad
    )


def bitwise(op):
    samples = [(a.typed(torch.int16), b.typed(torch.int16)) for a, b in pairs(anywhere, anywhere)]
    bad = [Bad((T(2), T(2)), DTypeError, "float64 is not supported")]
    return Row(op, with_numbers(getattr(torch, op)), [*samples, (samples[0][0], 5)], bad=bad)


def activation(op, reference, *parameters, out=None, **options):
    """The op and its fused first derivative, whose reference is `out` if it reads the output."""
    domain, fused = out or (anywhere, slope_of(reference))
    samples = [(*pair, *parameters) for pair in pairs(anywhere, domain)]
    forward = unary(op, anywhere, *parameters, reference=reference, **options)
    return forward, Row(f"{op}_grad", fused, samples)


def flat(function):
    """PyTorch gives a floored quotient no derivative, and that of other steps is 0."""
    return lambda a, b: function(a.detach(), b.detach())


def relu_grad(grad, out):
    return torch.where(out <= 0, 0.0, grad)


def gelu_tanh(x):
    return F.gelu(x, approximate="tanh")


def mask(*shape):
    return T(*shape, dtype=torch.bool)


WRAPS = [
    Bad((T(2, dtype=dtype), number), ValueError, "out of the range of")
    for dtype, number in [(torch.uint8, 256), (torch.uint8, -1), (torch.int32, 2**31)]
]
NEGATIVE_POWER = Bad((T(2, dtype=torch.int64), -1), ValueError, "no negative powers")
EXPONENTS = (2.5, 0, 1, 2, 3, 4, 5, 0.5, -0.5, -1, -2, -3)

ROWS = [
    binary("add"),
    binary("sub"),
    binary("mul"),
    binary("div", anywhere, nonzero),
    division("floor_divide", flat(torch.floor_divide)),
    division("trunc_divide", lambda a, b: torch.div(a, b, rounding_mode="trunc")),
    division("remainder"),
    division("fmod"),
    # PyTorch's mixed derivative is wrong at exponent 0.
    binary("pow", positive, bad=[NEGATIVE_POWER], singular_orders=1),
    binary("pow_tensor", positive, reference=with_numbers(torch.pow), singular_orders=1),
    Row(
        "pow_constant",
        torch.pow,
        [(T(7, domain=positive), k) for k in EXPONENTS] + [(T(domain=positive), 2), (T(0), 3)],
        [(Given([0.0, 1.0, -1.0, -2.0, INF, NAN]), k) for k in EXPONENTS],
        refuses=NON_FLOATS,
    ),
    binary("atan2", nonzero, reference=widened(torch.atan2)),
    binary("maximum", bad=WRAPS),
    binary("minimum", bad=WRAPS),
    binary("clamp_min", bad=WRAPS, refuses=(torch.bool,)),
    binary("clamp_max", bad=WRAPS, refuses=(torch.bool,)),
    *map(binary, ["eq", "ne", "lt", "le", "gt", "ge", "logical_and", "logical_or", "logical_xor"]),
    *map(bitwise, ["bitwise_and", "bitwise_or", "bitwise_xor"]),
    Row("bitwise_not", torch.bitwise_not, [(T(*s, dtype=torch.int8),) for s in [(37,), (), (0,)]]),
    *map(unary, ["isnan", "isinf", "isfinite", "logical_not"]),
    *map(unary, ["neg", "abs", "sign", "floor", "ceil", "trunc", "round"]),
    unary("erfinv", unit),
    *map(unary, ["exp", "expm1", "sin", "cos", "atan", "sinh", "cosh", "erf", "erfc"]),
    *(unary(op, positive) for op in ["log", "log2", "log10", "sqrt", "rsqrt"]),
    *(unary(op, unit) for op in ["log1p", "tan", "asin", "acos"]),
    unary("square", refuses=(torch.bool,)),
    unary("reciprocal", nonzero),
    *activation("tanh", torch.tanh, out=(unit, aten.tanh_backward)),
    *activation("sigmoid", torch.sigmoid, out=(unit, aten.sigmoid_backward)),
    *activation("relu", torch.relu, out=(anywhere, relu_grad)),
    *activation("leaky_relu", F.leaky_relu, 0.2),
    *activation("elu", F.elu, 0.7, points=POINTS[:-1]),
    *activation("log_sigmoid", F.logsigmoid),
    *activation("softplus", F.softplus, 1.5, 2.0),
    *activation("silu", F.silu),
    *activation("gelu", F.gelu),
    *activation("gelu_tanh", gelu_tanh),
    Row(
        "where",
        with_numbers(torch.where),
        [
            (mask(3, 37), T(3, 37), T(3, 37)),
            (mask(2, 1, 1), T(3, 1), T(4)),
            (mask(), T(), T()),
            (mask(0, 1), T(3), T()),
            (mask(5), T(5), 2.0),
            (mask(5), 2, T()),
        ],
        [(mask(len(POINTS)), Given(POINTS), Given(POINTS[::-1]))],
        [
            Bad((T(2), T(2), T(2)), DTypeError, "condition must be bool"),
            *(Bad((mask(2), *bad.arguments), bad.error, bad.cause) for bad in WRAPS),
            Bad((mask(2, 3), T(4), T()), ShapeError, MISMATCH),
        ],
    ),
]
