"""More snippets for test_against_torch.py: indexing, sorting, statistics and linear algebra."""

from proa.linalg import LinAlgError
from tests.functions.cases import lines

# These also hold where the first size of `x`, `y`, `c`, `f`, `n`, `m`, `i` and `k` is symbolic.
ANY_BATCH = lines("""
    z = x * 1; z[k] = y.detach(); z[i, 1] = 3; z[:, [2, 0]] = y[:, :2]; z
    z = c * 1; z[i, :, i] = v[:2]; z[:, 0, i, 1] = x[:, :1]; z.detach()
    x.scatter(1, n.argsort(), y), x.scatter(0, k[:, None], 2.5)
    m.scatter(1, k[:, None], value=True)
    lib.zeros_like(n).scatter_(1, k[:, None], 1)
    x.detach().scatter(1, n % 3, 2.0, reduce="multiply")
    [x.scatter_reduce(0, n % 3, y, how) for how in ("sum", "prod", "mean", "amax", "amin")]
    [x.scatter_reduce(1, n % 2, y, how, include_self=False) for how in ("prod", "mean", "amax")]
    [n.scatter_reduce(0, n % 2, n, how, include_self=False) for how in ("prod", "mean", "amin")]
    (x * m).scatter_reduce(0, n % 2, y * (n > 0), "prod"), x.index_reduce(0, k, y, "amax")
    x.index_fill(0, i, 2), x.index_copy(1, v.argsort(), y), (x * 1).index_fill_(1, k, s)
    x.index_put((k,), y, True), x.index_put((k, k), s, accumulate=True), x.index_put((m,), s)
    x.take(n), x.take_along_dim(k[:, None], 1), x.take_along_dim(k[:, None], 0), x.take_along_dim(k)
    x.select_scatter(v, 0, 1), x.slice_scatter(y[:, :2], 1, 1), x.diagonal_scatter(y.diagonal(1), 1)
    z = x * 1; z.diagonal(-1).mul_(2); z.fill_diagonal_(5); z
    z = x * 1; d = z.diagonal(); z.mul_(y); d, c.diagonal(1, 2, 0), c.unfold(2, 3, 1) * 2
    z = c * 1; z.unfold(2, 2, 3).add_(1); z, x.unfold(0, 2, 1).sum(-1), x.diagonal().exp()
    x.diag_embed(), x.diag_embed(-1, 0, 2), v.diagflat(1), x.tril(), (x * 1).triu_(1)
    x.sort(), x.sort(0, True), n.sort(stable=True, dim=0), x.argsort(0), s.sort(), x.msort()
    m.sort()
    x.topk(2), x.topk(2, 0, largest=False), c.topk(1, 2).indices, x.kthvalue(2, 0)
    x.kthvalue(1, keepdim=True)
    x.median(), x.median(0), x.median(1, True), n.median(), x.round().median(), s.median(0)
    z = x.masked_fill(n == 5, nan); z.median(0), z.nanmedian(0), z.nanmedian(), z.median()
    n.mode(), (n % 2).mode(0).values, x.mode(0, True), s.mode()
    x.quantile(0.3), x.quantile(v.detach().sigmoid(), 0, True), f.quantile(0.5, 1)
    x.quantile(1.0, keepdim=True)
    [x.quantile(0.5, 0, interpolation=how) for how in ("lower", "higher", "nearest", "midpoint")]
    z = x.detach().masked_fill(n == 5, nan); z.quantile(0.4, 0), z.nanquantile(0.4, 0), z.nansum(0)
    z = x.detach().masked_fill(n == 5, nan); z.nanmean()
    z = v.sort().values; lib.searchsorted(z, x), lib.bucketize(0.1, z)
    z = v.sort().values; lib.bucketize(n, z, out_int32=True)
    lib.searchsorted(n.sort().values, n, side="right"), lib.searchsorted(x, y, sorter=x.argsort())
    lib.isin(n, k), lib.isin(n, 5, invert=True), lib.isin(5, n), lib.isin(x, k[:0])
    x.cummax(0), n.cummin(1), x.logcumsumexp(0), (x * 500).logcumsumexp(1), s.logcumsumexp(0)
    x.detach().masked_fill(m, -inf).logcumsumexp(1), x.detach().masked_fill(m, inf).logcumsumexp(0)
    x.diff(), x.diff(2, 0), x.diff(prepend=y), m.diff(), lib.trapezoid(x), lib.trapz(x, v)
    lib.trapezoid(x, y, dim=0)
    lib.cumulative_trapezoid(x, dx=0.5, dim=0), x.nansum(1), x.nanmean(0), n.count_nonzero()
    x.dist(y, 3)
    x.detach().aminmax(dim=0), lib.var_mean(x, 0), lib.std_mean(x, False)
    lib.std_mean(c, (1, 2), keepdim=True)
    x.T.cov(), v.cov(), x.T.cov(correction=2, fweights=k + 1, aweights=y[:, 0].abs())
    x.T.corrcoef()
    x.detach().histc(5), f.histc(4, -1, 1), (f * 0).histc(3)
    lib.cdist(x, y), lib.cdist(c, c[0], 1), lib.cdist(x, x)
    lib.cdist(x, y, compute_mode="use_mm_for_euclid_dist")
    x.cross(y, 1), la.cross(x, v[None]), lib.kron(x, v), lib.inner(x, y), lib.inner(s, x)
    v.vdot(v)
    lib.tensordot(x, c, ([0, 1], [0, 1])), lib.tensordot(x, y.T, 1), lib.tensordot(v, x, 0)
    lib.addmm(v, x, y.T @ x, beta=2, alpha=3), v.addmv(x.T, y[:, 0]), x.addr(y[:, 0], v)
    (v / 0).detach().addmm(x.T, y, beta=0)
    s.baddbmm(c[..., 0], c[..., 1].mT), s.addbmm(c[..., 0], c[..., 1].mT, alpha=2)
    x.tile((2,)), x.tile(2, 1, 1), x.rot90(), c.rot90(3, (1, 2)), x.fliplr(), x.flipud()
    x.T.ravel(), c.swapaxes(0, 2)
    lib.column_stack([k, n]), lib.dstack([x, y]), lib.block_diag(x, v, s), lib.cartesian_prod(k, i)
    lib.atleast_1d(s), lib.atleast_2d(v, x), lib.atleast_3d([s, v, x])
    lib.broadcast_tensors(x, v, s)
    x.tensor_split(3), c.tensor_split([1, 4], 2), x.hsplit(3), c.dsplit([2])
    x.repeat_interleave(2), x.repeat_interleave(2, dim=0)
    x.repeat_interleave(lib.tensor([2, 0, 1]), 1, output_size=3)
    x.abs().lgamma(), x.detach().digamma(), (x * x + 1).detach().polygamma(2), n.abs().lgamma()
    (x / 4).erfinv(), x.exp2(), x.sigmoid().logit(), x.logit(0.1), x.logaddexp(y), x.logaddexp2(x)
    x.sinc(), (x * m).sinc()
    lib.xlogy(x, y.abs()), lib.xlogy(2, y.abs()), lib.xlogy(f * m, f.abs() * m)
    lib.special.xlog1py(x, y.abs())
    x.hypot(y), (x * 1e200).detach().hypot(y.detach() * 1e200), x.copysign(y), n.copysign(-0.0)
    (f * 0).signbit()
    n.heaviside(k[:, None]), x.frac(), x.deg2rad(), x.rad2deg(), x.fmax(y), (f * m / m).fmin(f)
    x.angle(), x.real, x.conj()
    lib.special.ndtr(x), lib.special.entr(x.abs()), lib.special.expit(x), (f / 0).isposinf()
    (f / 0).isneginf()
    la.solve(x.T @ y, v), la.solve(x.T @ y, c[..., 0])
    la.solve(x.T @ y, x, left=False)
    a = c[:, :, :3, 0]; a.inverse(), la.solve(a, a[0, 0]), a.det(), a[:, :2, :2].det()
    a = c[:, :, :3, 0]; a.slogdet()[1], a.detach().slogdet().sign
    a = c[:, :, :3, 0]; (a @ a.mT).logdet(), a.matrix_power(5), a.matrix_power(-2)
    a = c[:, :, :3, 0]; a.detach().matrix_power(0)
    a = la.cholesky(x.T @ x); a, la.cholesky(x.T @ x, upper=True)
    a = la.cholesky(x.T @ x); y.T.cholesky_solve(a), a.cholesky_inverse()
    [la.solve_triangular(x.T @ x, b, upper=b is y, left=b is not y) for b in (c[..., 0], y)]
    la.qr(x), la.qr(x.T), la.qr(c.detach(), "complete")
    la.qr(f.double(), "r")
    w, q = la.eigh(x.T @ x); w, q.abs(), la.eigvalsh(x.T @ y, "U")
    w, q = la.eigh(x.T @ x); la.eigvalsh(y.T.detach() @ y.detach())
    u, w, q = la.svd(x, False); u.abs(), w, q.abs(), la.svdvals(c)
    u, w, q = la.svd(x, False); la.svd(x.T).Vh[:3].abs()
    la.pinv(x), x.T.pinverse(), la.pinv(x[:, :1] * v)
    la.pinv(x.T @ x, hermitian=True)
    la.matrix_rank(x[:, :1] * v), la.matrix_rank(c, atol=1.5)
    la.matrix_rank(x.T @ x, hermitian=True)
    la.lstsq(x, y).solution, la.lstsq(x.T, v).solution, la.lstsq(x, y).rank
    [la.matrix_norm(c, p, (2, 0), True) for p in ("fro", "nuc", 1, -1, 2, -2, inf, -inf)]
    la.norm(c), la.norm(x, 1), la.norm(x, 3, 1)
    la.vector_norm(c, 1), x.norm("nuc")
    la.cond(x), la.cond((x.T @ y).detach(), 1), la.vecdot(x, v)
    la.multi_dot([v, x.T, y])
""")

FIXED_SHAPES = lines("""
    (x @ y.T + lib.eye(4)).det(), (x[:1, :1]).det(), x[:0, :0].det(), x[:0].median().isnan()
    la.svdvals(lib.diag(v * 0 + s)).sum(), la.eigh(lib.diag(v * 0 + 1))[0].sum()
    la.lstsq(x.detach(), y.detach(), driver="gelsd"), la.solve(c[:, :, :3, 0], x)
    la.svd(f[:0]).S, la.qr(f[:, :0], "complete"), la.pinv(f[:0])
    f[:0, :0].inverse()
    x.as_strided((2, 3), (2, 1)), x.T.as_strided((3, 3), (1, 4))
    x[1:].as_strided((2, 2), (1, 2), 4)
    lib.tril_indices(4, 3), lib.triu_indices(3, 4, 1), lib.tril_indices(3, 3, -4)
    lib.triu_indices(4, 2, -1)
    f.repeat(2, 1).fill_diagonal_(7, wrap=True), f.new_zeros(3, 3, 3).fill_diagonal_(1), x.vsplit(2)
    lib.logspace(0, 2, 5), lib.logspace(0, 3, 4, 2, dtype=lib.int64)
    tuple(lib.broadcast_shapes((2, 1), 3, ()))
    str(lib.result_type(n, 1.5))[-7:], str(lib.result_type(f, s))[-7:], lib.is_complex(x)
    (x * x + 2).mvlgamma(3)
""")

# The shapes of these depend on data.
DATA_SHAPED = lines("""
    m.nonzero(), n.nonzero(as_tuple=True), lib.where(m), c.argwhere(), s.nonzero()
    (s * 0).nonzero(), lib.where(s > 0)
    x[m], x[m[:, 0]], x[:, m[0]], c[m], c[m, 1:], c[m[:, 0], :, 0], x[x > 9]
    x[m[:, 1], m[0].sum() - 1]
    c[m, lib.tensor([1])], c[m[:, 0], :, lib.tensor([[1], [2]])], x[True], x[False], s[s > 0]
    x[None, m]
    z = x * 1; z[m] = y[m] * 2; z[~m] += s; z[m[:, 0]] = y[m[:, 0]]; z.T[m.T] *= 3; z
    x.masked_select(m), v.masked_select(m), x.masked_scatter(m, c), (x * 1).masked_scatter_(m[0], y)
    n.unique(), n.unique(return_inverse=True, return_counts=True), f.round().unique()
    n[:0].unique(return_counts=True)
    (n % 2).unique(True, True, True, 0), (n > 0).T.unique(dim=1), k[0].unique(return_inverse=True)
    n.unique_consecutive(True, True), (n > -5).unique_consecutive(return_counts=True, dim=0)
    x.repeat_interleave(k, 0), lib.repeat_interleave(k), x.repeat_interleave(k[:1])
    s.repeat_interleave(k[0])
    k.bincount(), k.bincount(f[:, 0], 5), k.bincount(i), k[:0].bincount(minlength=2)
    lib.combinations(k, 3)
    a, b = lib.cdist(x, x).lt(2).nonzero().T; lib.index_add(y, 0, a, x.index_select(0, b).sin())
""")

ERRORS = [
    ("x[m.T]", "indexing", IndexError),
    ("f[m] = f[0, :2]; f", "indexing", RuntimeError),
    ("x.masked_select(n)", "masked_select", RuntimeError),
    ("x.masked_scatter(m, s)", "masked_scatter", RuntimeError),
    ("x.repeat_interleave(i, 0)", "repeat_interleave", ValueError),
    ("x.repeat_interleave(k[:2], 0)", "repeat_interleave", RuntimeError),
    ("i.bincount()", "bincount", ValueError),
    ("x.scatter(0, n, y)", "scatter", IndexError),
    ("x.scatter(0, n % 2, y[:2])", "scatter", RuntimeError),
    ("x.scatter_reduce(0, n % 2, y, 'most')", "scatter_reduce", ValueError),
    ("x.index_copy(0, k, y[:2])", "index_copy", RuntimeError),
    ("x.take(n * 2)", "take", IndexError),
    ("x.topk(4)", "topk", RuntimeError),
    ("x.kthvalue(0)", "kthvalue", RuntimeError),
    ("x[:0].median(0)", "median", IndexError),
    ("x.quantile(1.5)", "quantile", ValueError),
    ("x.multinomial(1)", "multinomial", ValueError),
    ("(x * 0).multinomial(1)", "multinomial", ValueError),
    ("x.abs().multinomial(4)", "multinomial", RuntimeError),
    ("(x / 0).histc()", "histc", ValueError),
    ("x.as_strided((5, 3), (3, 1))", "as_strided", RuntimeError),
    ("x.unfold(0, 5, 1)", "unfold", RuntimeError),
    ("x.cross(y, 0)", "cross", RuntimeError),
    ("lib.broadcast_shapes((2,), (3,))", "broadcast_shapes", RuntimeError),
    ("la.inv(x[:3] * 0)", "inv", LinAlgError),
    ("la.solve(x[:3] * 0, v)", "solve", LinAlgError),
    ("la.solve(x[:3], y)", "solve", RuntimeError),
    ("la.cholesky(-x.T @ x)", "cholesky", LinAlgError),
    ("la.svd(x * nan)", "svd", LinAlgError),
    ("la.det(x)", "det", RuntimeError),
    ("la.det(n[:3])", "det", RuntimeError),
]
