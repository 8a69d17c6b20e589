import torch
from torch import linalg

from proa import DTypeError, ShapeError
from proa import _C_ops as ops
from proa.linalg import LinAlgError
from tests.ops.modes import to_proa, to_torch
from tests.ops.table import NAN, NON_FLOATS, Bad, Given, Row, T

REFUSED = (*NON_FLOATS, torch.float16, torch.bfloat16)
NOT_SQUARE = Bad((T(2, 3),), ShapeError, "must be square")


def dominant(x):
    """Triangles and whole matrices that are far from singular."""
    return x / x.shape[-1] + 2 * torch.eye(*x.shape[-2:]) if x.numel() else x


def definite(x):
    return dominant(x) @ dominant(x).mT


def matrices(*shape):
    return torch.randn(shape, dtype=torch.float64, generator=torch.Generator().manual_seed(0))


class Converted(Given):
    """Takes any dtype, even one that cannot hold the elements."""

    def make(self, dtype, generator):
        return torch.tensor(self.elements, dtype=torch.float64).to(self.dtype or dtype)


def given(*tensors):
    return tuple(Converted(x.tolist(), None if x.is_floating_point() else x.dtype) for x in tensors)


def lu_factors(input):
    permutation, lower, upper = linalg.lu(input.detach())
    parity = linalg.det(permutation).round().long()
    return lower.tril(-1) + upper, permutation.argmax(-2), parity


def factored(input, count=2):
    """A matrix and its factors: since they must agree, these rows take no finite differences."""
    return given(input, *lu_factors(input)[:count])


def leibniz(input, *_):
    """The determinant as a polynomial, whose derivatives are right at singular matrices too."""
    if input.shape[-1] == 1:
        return input[..., 0, 0]
    columns = range(input.shape[-1])
    minors = [input[..., 1:, [c for c in columns if c != j]] for j in columns]
    return sum((-1) ** j * input[..., 0, j] * leibniz(minor) for j, minor in enumerate(minors))


def triangular_solve(input, other, upper, unit=False, strict=False):
    return linalg.solve_triangular(input, other, upper=upper, unitriangular=unit)


def signs_of(vectors, ours):
    """The sign of a vector is arbitrary, so each takes that of Proa's."""
    return (vectors.detach() * to_torch(ours)).sum(-2, keepdim=True).sign()


def eigh_factors(input, with_vectors):
    values, vectors = linalg.eigh(input)
    return vectors * signs_of(vectors, ops.eigh_factors(to_proa(input))[0]), values


def svd_factors(input, mode):
    left, values, right = linalg.svd(input, full_matrices=False)
    signs = signs_of(left, ops.svd_factors(to_proa(input))[0])
    return left * signs, values, right * signs.mT


class Spectrum(torch.autograd.Function):
    @staticmethod
    def forward(context, input, left, values, right):
        context.save_for_backward(left, right)
        return values.clone()

    @staticmethod
    def backward(context, grad):
        left, right = context.saved_tensors
        return left @ grad.diag_embed() @ right, None, None, None


def row(op, reference, samples, **options):
    return Row(op, reference, samples, refuses=REFUSED, **options)


BATCH, LARGE = dominant(matrices(2, 3, 3)).flip(-1), dominant(matrices(1, 14, 14)).flip(-2)
SINGULAR = torch.tensor([[1, 2, 3, 4], [2, 4, 6, 8], [0, 1, 5, 2], [3, 0, 1, 1]]).double()
FACTORED = [factored(BATCH), factored(LARGE)]

ROWS = [
    row(
        "triangular_solve",
        triangular_solve,
        [
            (T(2, 3, 3, domain=dominant), T(2, 3, 2), True, False, False),
            (T(4, 4, domain=dominant), T(4, 1), False, True, True),
            (T(14, 14, domain=dominant), T(14, 3), False, False, True),
            (T(13, 13, domain=dominant), T(13, 1), True, True, False),
            (T(0, 0), T(0, 2), True, False, False),
        ],
        bad=[
            Bad((Given([[1, 2], [3, 0]]), T(2, 1), True, False, True), LinAlgError, "pivot 1 is 0"),
            Bad((T(2, 2), T(3, 1), True), ShapeError, "does not fit"),
            Bad((T(2, 2), T(2, 1, dtype=torch.float32), True), DTypeError, "is proa.float32"),
        ],
    ),
    row(
        "cholesky_factor",
        linalg.cholesky,
        [(T(2, 3, 3, domain=definite),), (T(6, 6, domain=definite),), (T(0, 0),)],
        bad=[
            NOT_SQUARE,
            Bad((Given([[[1]], [[-1]]]),), LinAlgError, "matrix 1 of the batch is not positive"),
            Bad((Given([[1, 0], [NAN, 1]]),), LinAlgError, "minor of order 2"),
        ],
        differences=False,
    ),
    row("lu_factors", lu_factors, [(T(2, 4, 4),), (T(1, 1),)], bad=[NOT_SQUARE], differences=False),
    row(
        "lu_solve",
        lambda input, _, __, other, flip: linalg.solve(input.mT if flip else input, other),
        [(*FACTORED[0], T(2, 3, 2), False), (*FACTORED[1], T(1, 14, 1), True)],
        differences=False,
    ),
    row("lu_inverse", lambda input, *_: linalg.inv(input), FACTORED, differences=False),
    row("lu_log_det", lambda input, *_: linalg.slogdet(input)[1], FACTORED, differences=False),
    row(
        "lu_det",
        leibniz,
        [factored(BATCH, 3), factored(SINGULAR, 3), factored(torch.zeros(1, 1).double(), 3)],
        differences=False,
    ),
    row(
        "qr_factors",
        lambda input, complete: tuple(linalg.qr(input, "complete" if complete else "reduced")),
        [
            (T(2, 4, 3, domain=dominant), False),
            (T(3, 5, domain=dominant), True),
            (T(3, 3, domain=dominant), False),
        ],
        bad=[Bad((T(3), False), ShapeError, "holds no matrices")],
    ),
    row(
        "eigh_factors",
        eigh_factors,
        [(T(2, 3, 3), True), (T(1, 1), True)],
        bad=[NOT_SQUARE, Bad((Given([[NAN]]), True), LinAlgError, "infinite or NaN")],
        differences=False,
    ),
    row(
        "svd_factors",
        svd_factors,
        [(T(2, 4, 2), "reduced"), (T(2, 3), "reduced"), (T(3, 3), "full")],
        bad=[
            Bad((T(2, 2), "thin"), ValueError, "mode must be"),
            Bad((Given([[1, NAN]]), "full"), LinAlgError, "infinite or NaN"),
        ],
    ),
    row(
        "spectrum",
        Spectrum.apply,
        [(T(2, 4, 3), T(2, 4, 3), T(2, 3), T(2, 3, 3))],
        differences=False,
    ),
    row(
        "pseudo_inverse",
        lambda input, _: linalg.pinv(input),
        [given(x, linalg.pinv(x)) for x in (dominant(matrices(2, 4, 2)), SINGULAR)],
        differences=False,
    ),
]
