"""Snippets that must do the same with `lib` as Proa and as PyTorch. The last line is the result."""

import ast

import numpy as np

_draw = np.random.default_rng(0).standard_normal

INPUTS = {
    "x": _draw((4, 3)),
    "y": _draw((4, 3)),
    "v": _draw(3),
    "c": _draw((4, 3, 5, 2)),
    "s": np.array(0.75),
    "f": _draw((4, 3)).astype(np.float32),
    "n": np.array([[3, -7, 0], [5, 5, -2], [1, 0, 9], [-4, 8, 8]]),
    "i": np.array([2, 0, -1, 1]),
    "k": np.array([2, 0, 2, 1]),
    "m": _draw((4, 3)) > 0,
}


def lines(text):
    return [line.strip() for line in text.splitlines() if line.strip()]


def names_in(snippet):
    used = {node.id for node in ast.walk(ast.parse(snippet)) if isinstance(node, ast.Name)}
    return sorted(used & INPUTS.keys())


def evaluate(snippet, lib, tensors):
    *steps, last = ast.parse(snippet).body
    scope = {"lib": lib, "la": lib.linalg, "np": np, "inf": np.inf, "nan": np.nan, **tensors}
    exec(compile(ast.Module(steps, []), "<case>", "exec"), scope)
    return eval(ast.unparse(last), scope)


# These also hold where the first size of `x`, `y`, `c`, `f`, `n`, `m`, `i` and `k` is symbolic.
ANY_BATCH = lines("""
    lib.zeros_like(x), lib.ones_like(n), lib.full_like(f, 2), lib.zeros_like(x, dtype=lib.bool)
    x.new_zeros(x.shape[0], 2), n.new_ones((2,)), f.new_full((2,), 3), x.new_tensor([1, 2])
    lib.arange(x.shape[0]), lib.arange(1, x.shape[0], 2), lib.arange(x.shape[0], 0, -1)
    lib.eye(x.shape[0]), lib.linspace(-1, 1, x.size(0)), lib.full((2,), x.shape[0])
    lib.tensor(x.shape), lib.tensor(x.shape[0]), x / x.numel(), lib.zeros(size=x.shape)
    lib.meshgrid(x[:, 0], v, indexing="ij"), lib.meshgrid([v, x[:, 0], s], indexing="xy")
    lib.add(x, y, alpha=0.3), x.sub(v, alpha=2), lib.add(x, 2, alpha=3), n.add(n, alpha=2)
    x.add(n, alpha=0.1), lib.add(s, f[0, :1], alpha=0.5), lib.subtract(x, y), lib.multiply(x, 3)
    z = x.clone(); z.add_(y, alpha=2).sub_(v, alpha=0.5).div_(3); z
    x.div(y), lib.div(n, 2), n.div(-2, rounding_mode="floor"), n.div(2, rounding_mode="trunc")
    z = n.clone(); z.div_(3, rounding_mode="floor"); z
    x.clamp(-0.5, 0.5), x.clamp(min=0), lib.clip(x, max=y), x.clamp(1, -1), n.clamp(0.5, 2.5)
    z = x * 1; z.clamp_(-0.5, 0.5); z
    x.lerp(y, 0.25), x.lerp(y, 0.9), lib.lerp(x, y, v), (x * 1).lerp_(y, 0.75)
    x.addcmul(y, v, value=0.5), lib.addcdiv(x, y, v, value=2)
    (x * 1).addcmul_(y, v, value=3), (x * 1).addcdiv_(y, v)
    +x, x.where(m, y), x.where(m, 2.0), lib.negative(x), x.absolute(), x.greater_equal(y)
    x.masked_fill(m, -inf), n.masked_fill(m, 2.7), m.masked_fill(m, False), x.masked_fill(m, s)
    (x * 1).masked_fill_(m, 3)
    z = x.detach().masked_fill(m, inf); z.isclose(z), z.isclose(-z), (z - z).isclose(z - z)
    lib.isclose(x, x + 1e-6 * y), lib.isclose(n, n + 1, atol=1), lib.isclose(x / 0, x / 0)
    z = lib.tensor([nan, inf, -inf, 1]); z.nan_to_num(), z.nan_to_num(1, 2, 3), n.nan_to_num()
    x.asinh(), (x * x + 1.5).acosh(), (x / 4).atanh(), n.asinh(), (v * 0).asinh()
    x.t().mm(y), x.mv(v), x[:, 0].dot(y[:, 1]), lib.outer(x[:, 0], v), c[..., 0].bmm(c[..., 1].mT)
    lib.einsum("ni,nj->ij", x, y), lib.einsum("ni,ni->n", [x, y]), lib.einsum("ni,i", x, v)
    lib.einsum("n i, n j -> n j i", x, y), lib.einsum("ba", x), lib.einsum("ni,ni->", n, n)
    lib.einsum("...ij,...kj->...ik", c, c), lib.einsum("a...c,...->a", c, c[0, :1, :, 0])
    lib.einsum("ni,nijk,i,->kn", x, c, v, s), lib.einsum("niik->nik", c[:, :, :3])
    lib.einsum("ni,ni->n", x, y[:, :1]), lib.einsum("ni,nj->n", x, y), lib.einsum("ni,i->ni", f, v)
    x.sum(), x.sum(1), x.sum((0, 1), True), lib.sum(x, axis=0, keepdims=True), m.sum(), s.sum(0)
    n.sum(dtype=lib.int32), f.sum(0, dtype=lib.float64), n.mean(dtype=lib.float64)
    x.mean(), x.mean(-1, keepdim=True), x.prod(), x.prod(1), n.prod(0), s.mean(-1)
    x.max(), x.min(), x.max(1), lib.min(x, dim=0, keepdim=True), x.max(y), lib.min(x, other=y)
    n.max(1).values, n.min(0).indices, x.max(axis=1)[0], x.clamp(max=0.1).max()
    x.argmax(), x.argmin(keepdim=True), x.argmax(0), n.argmin(1, True), s.argmax()
    m.any(), m.all(), m.any(0), n.all(1, keepdim=True), n.byte().any(1), m.all(()), m[:0].all()
    x.var(), x.var(0), x.var(False), x.std(1, False, True), c.var((0, 2), correction=2.5)
    x.std(), (x * 0 + 0.1).std(1), f.var(axis=0)
    x.logsumexp(1), n.logsumexp((0, 1), True), x.softmax(0), f.log_softmax(1, lib.float64)
    x.norm(), x.norm(dim=1), x.norm(1, 0, True), x.norm(3), x.norm(inf, 1), x.norm(-inf)
    x.relu().norm(0.5, 1), x.norm(-2), n.double().norm(0), (x * 0).norm(), f.norm(dtype=lib.float64)
    x.cumsum(0), x.cumsum(-1), m.cumsum(0), n.cumsum(1, dtype=lib.int32), s.cumsum(0)
    x.cumprod(0), x.relu().cumprod(1), n.cumprod(1), s.cumprod(0), x[:, :0].cumprod(1)
    x.view(-1), x.view(x.size(0), 1, 3), x.view_as(y.t()), x.t().reshape_as(y), v.expand_as(x)
    lib.broadcast_to(v, x.shape), c.flatten(1), c.flatten(0, 2), s.flatten(), c[:, :0].flatten(2)
    c.flatten(1, 2).unflatten(1, (-1, 5)), c[:, :0].unflatten(3, (1, -1))
    x[:, None, :1].squeeze(1), x[:, None, :1].squeeze((1, 2)), x.squeeze(1), v[None].squeeze()
    v[None].squeeze(dim=0), v[None].squeeze(axis=0), x.view(size=(-1,))
    x.t(), v.t(), x.T, c.mT, c.movedim(0, -1), c.movedim((0, 1), (2, 0)), s.movedim(0, 0)
    x.narrow(1, 1, 2), x.narrow(1, -1, 1), x.narrow(0, 1, 2), x.t().contiguous(), x.clone()
    x.t().is_contiguous(), x.is_contiguous(), x.t().clone().contiguous().is_contiguous()
    lib.cat([x, y]), lib.cat((x, n), axis=1), lib.concat([x, y], -1), lib.cat([v[:0], x], 1)
    lib.stack([x, y]), lib.stack((x, y), -1), lib.stack([s, s]), lib.hstack([x, y])
    lib.hstack([v, s]), lib.vstack([v, x])
    c.split(2, 2), c.split([1, 0, 4], 2), c.chunk(2, 2), c.chunk(4, dim=2), x.unbind(1)
    c.split(split_size=2, dim=2), lib.split(c, split_size_or_sections=2, dim=2)
    x[:, :0].chunk(2, 1), x[:, :0].split(2, 1), x.split([1, x.shape[0] - 1])
    x.repeat(2, 1), x.repeat((2, 1, 2)), s.repeat(3), v.repeat(0), v.repeat(x.shape[0], 1)
    x.flip(0), lib.flip(c, (0, -1)), c.flip(1, 2), lib.flip(x, dims=[1]), s.flip(0)
    x.roll(1, 0), x.roll(-7), c.roll((1, 12), (0, 2)), x[:, :0].roll(1, 1)
    x.tril(), x.triu(1), c.tril(-1), m.triu(), n.tril(1)
    x.index_select(0, k), c.index_select(2, k.int()), x.index_select(1, k[0])
    x.index_add(0, k, y, alpha=2), (x * 1).index_add_(0, k, y), n.index_add(0, k, n)
    x[1], x[-1, 2], x[:, 0:1], x[1:], x[::2], x[:-1, 1::2], x[:], x[()], x[..., 0], s[...], s[None]
    c[None, ..., None, 1], c[:, 1, None, 1:4:2], x[np.int64(1), np.int32(1) :], x[:, 9:]
    x[i], x[:, i], x[i, i], x[[0, -1]], x[:, [2, 2]], x[np.array([[0], [1]])], x[range(2)], x[[]]
    c[i, :, i], c[:, i, i], c[:, i[:, None], [0, 1]], c[1, :, i], c[:, 1, i], c[..., i, 1:]
    c[None, i, None, i], c[i, ..., [0]], c[:, None, i.int()], c[:, (0, 1)], x.t()[i]
    x[i[0]], c[i[0], :, i], c[:, i, :, i[1]], c[:, i, i[0], [1]], x[i[0], i[1]]
    z = x * 1; z[0] = v; z[1:, 1] = 5; z[::2, :1] = y[::2, 2:]; z[2] = v[None, None]; z
    z = lib.zeros_like(x); z[:, 0] = y[:, 1] ** 2; z[:, 1] += y[:, 0]; z[..., 2] = s; z
    z = n.clone(); z[0] = 2.7; z[1] = v; z[:] += 1; z
    z = x * 1; z[m] = 0; z[m[:, 0]] = v; z[m[:, 1], 2] = s; z[:, [True, False, False]] = 7; z
    z = x * 1; z[k] = 2; z[:, [0]] = y[:, 1:2]; z[[1]] = v; z[[]] = 3; z
    z = x * 1; z[i] = y; z
    z = c * 1; z[i, :, k] = c[:, :, 0] ** 2; z[:, [0, 2], [1, 1]] = s; z
    z = x * 1; z[i, k] += y[:, 0]; z[i[0]] = v; z
    z = n.clone(); z[k] = n; z
    x.float(), f.double(), x.long(), x.int(), n.bool(), x.half(), n.to(x), x.type(lib.FloatTensor)
    x.to("cpu", lib.int8), x.to(dtype=lib.float32), n.type_as(f), x.cpu(), x.type(lib.int16)
    (x * 1).copy_(v), (x * 1).fill_(2), (x * 1).fill_(s), (x * 1).zero_(), n.clone().copy_(x)
""")

FIXED_SHAPES = lines("""
    x.trace(), x.t().trace(), n.trace(), x.diag(), x.diag(1), x.diag(-2), x.diag(5), x.t().diag(2)
    v.diag(), v.diag(2), lib.diag(v, -1), v[:0].diag(1), lib.einsum("iii", c[:3, :, :3, 0])
    lib.tensor(1), lib.tensor(True), lib.tensor(0.1), lib.tensor(1e40), lib.tensor(np.float64(1))
    lib.tensor([]), lib.tensor([[], []]), lib.tensor([[1, 2.5]]), lib.tensor([True, 2])
    lib.tensor(range(3)), lib.tensor([0.1], dtype=lib.float64), lib.tensor([2**62 + 1, 0])
    lib.tensor([1.9, -1.9], dtype=lib.int8), lib.tensor([0, 0.5], dtype=lib.bool)
    lib.tensor([np.float32(1), 2]), lib.tensor([np.int32(1)]), lib.tensor([np.float64(1), 2.0])
    lib.tensor([np.ones(2), np.zeros(2)]), lib.tensor([[1, 2], np.arange(2)])
    lib.tensor([s, 1]), lib.tensor([[v[:1], v[1:2]]]), lib.tensor(x), lib.tensor(x, dtype=lib.int32)
    lib.tensor(np.arange(6).reshape(2, 3).T), lib.tensor(np.array(2.0), dtype=lib.float32)
    lib.as_tensor(x), lib.as_tensor([1], dtype=lib.float64), lib.as_tensor(np.ones(2, np.int16))
    lib.Tensor([0]), lib.Tensor([[1, 2]]), lib.Tensor(), lib.Tensor(np.ones(2)), lib.LongTensor([1])
    lib.Tensor(3, 4).shape, lib.Tensor(2).shape, lib.Tensor(x.shape).shape, lib.empty(2, 0).shape
    lib.zeros(2, 3), lib.ones([2]), lib.zeros(()), lib.ones(1, dtype=lib.int8, device="cpu")
    lib.full((2,), 1), lib.full((2,), 1.5), lib.full((), True), lib.full([1], s.detach())
    lib.arange(0), lib.arange(10, 0, -3), lib.arange(0, 1, 0.1), lib.arange(2.5), lib.arange(end=3)
    lib.arange(1, 4, dtype=lib.float64), lib.arange(np.int64(2), 5.0), lib.arange(2**60, 2**60 + 2)
    lib.linspace(0, 1, 0), lib.linspace(3, 9, 1), lib.linspace(0, 10, 5, dtype=lib.int64)
    lib.linspace(s.detach(), 2, steps=7), lib.eye(2, 3, dtype=lib.bool), lib.eye(0)
    list(x), len(x), x.size(), x.size(-1), x.numel(), x.dim(), x.t().stride(), x.stride(0)
    x.split(3), x.chunk(3), x[:1, :1].squeeze(), x[:1].t().is_contiguous(), x[::2].is_contiguous()
    x.element_size(), x.is_floating_point(), lib.is_tensor(x), x.is_cuda, str(x.device)
    isinstance(f, lib.FloatTensor), isinstance(x, lib.FloatTensor), x.to(x) is x, x.double() is x
    x.to(x, copy=True) is x, x.contiguous() is x, x.type(f.type()), x.bfloat16().float()
    x.detach() * np.ones(3), np.float64(2) * x
""")

# These read values, so they run only eagerly.
READING = lines("""
    x.allclose(x + 1e-9), x.allclose(y), lib.equal(x, x), x.equal(y), x.equal(v), 5 in n, 6 in n
    x.tolist(), s.tolist(), m.tolist(), x.bfloat16().tolist(), x[:0].tolist()
    bool(s), bool(n[0, 2]), int(s), float(v[:1]), [7, 8, 9][i[0]], f"{s:.3f} {s} {i[0]:03d}"
    np.asarray(n).tolist(), np.array(f, dtype=np.int8).tolist(), np.from_dlpack(n).tolist()
    x[: i[0]], lib.zeros(i[0], 1), lib.arange(i[0]), list(reversed(v))
    z = n.clone(); z[i[0]][1] = 100; z
    x.detach().requires_grad_().detach_().requires_grad, lib.ones(1, requires_grad=True).is_leaf
    lib.promote_types(lib.uint8, lib.int8) is lib.int16, lib.half is lib.float16, lib.pi
""")

# The snippet, the function that its error must name, and the error's type.
ERRORS = [
    ("lib.tensor([[1], [1, 2]])", "tensor", ValueError),
    ("lib.tensor([[1], 2])", "tensor", ValueError),
    ("lib.tensor([1, [2]])", "tensor", ValueError),
    ("lib.tensor(['a'])", "tensor", TypeError),
    ("lib.tensor(None)", "tensor", TypeError),
    ("lib.tensor(np.array(['a']))", "tensor", TypeError),
    ("lib.tensor([v, v])", "tensor", ValueError),
    ("lib.tensor([300], dtype=lib.uint8)", "tensor", ValueError),
    ("lib.tensor([1, nan], dtype=lib.int64)", "tensor", ValueError),
    ("lib.tensor([2**70])", "tensor", ValueError),
    ("lib.tensor([1], requires_grad=True)", "tensor", RuntimeError),
    ("z = []; z += [z, z]; lib.tensor(z)", "tensor", ValueError),
    ("lib.Tensor(2.5)", "Tensor", TypeError),
    ("lib.zeros(-1)", "zeros", RuntimeError),
    ("lib.empty(2, -1)", "empty", RuntimeError),
    ("lib.zeros(2, dtype='float32')", "zeros", TypeError),
    ("lib.zeros(2, device='gpu')", "zeros", RuntimeError),
    ("lib.zeros(2, colour=1)", "zeros", TypeError),
    ("lib.arange(0, 1, 0)", "arange", ValueError),
    ("lib.arange(0, 1, -1)", "arange", ValueError),
    ("lib.arange(inf)", "arange", ValueError),
    ("lib.arange()", "arange", TypeError),
    ("lib.linspace(0, 1, -1)", "linspace", RuntimeError),
    ("lib.meshgrid(x, v)", "meshgrid", RuntimeError),
    ("lib.rand(2, dtype=lib.int64)", "rand", RuntimeError),
    ("lib.randint(3, 3, (2,))", "randint", ValueError),
    ("lib.randint(300, (2,), dtype=lib.uint8)", "randint", ValueError),
    ("lib.normal(0, -1, (2,))", "normal", ValueError),
    ("f.uniform_(1, 0)", "uniform_", ValueError),
    ("f.bernoulli_(2)", "bernoulli_", ValueError),
    ("n.normal_()", "normal_", RuntimeError),
    ("n.add(n, alpha=0.5)", "add", RuntimeError),
    ("n.add(1, alpha=0.5)", "add", RuntimeError),
    ("x.div(y, rounding_mode='up')", "div", ValueError),
    ("x.clip()", "clip", ValueError),
    ("n.clamp_(0.5)", "clamp_", RuntimeError),
    ("f[0].masked_fill_(m, 1)", "masked_fill_", RuntimeError),
    ("x.masked_fill(n, 1)", "masked_fill", RuntimeError),
    ("x.mm(v)", "mm", RuntimeError),
    ("x.mm(y)", "mm", RuntimeError),
    ("c[:1, 0].bmm(c[:, 0].mT)", "bmm", RuntimeError),
    ("x.sum(2)", "sum", IndexError),
    ("x.sum(dim=0, axis=0)", "sum", TypeError),
    ("n.mean()", "mean", RuntimeError),
    ("n.std()", "std", RuntimeError),
    ("x[:0].max(0)", "max", IndexError),
    ("x.cumsum(2)", "cumsum", IndexError),
    ("x.t().view(-1)", "view", RuntimeError),
    ("x.view(5)", "view", RuntimeError),
    ("x.flatten(1, 0)", "flatten", RuntimeError),
    ("lib.flatten([1])", "flatten", TypeError),
    ("x.unflatten(0, (3, -1))", "unflatten", RuntimeError),
    ("x.size(2)", "size", IndexError),
    ("c.t()", "t", RuntimeError),
    ("x.narrow(0, 3, 2)", "narrow", IndexError),
    ("x.split([1, 1])", "split", RuntimeError),
    ("x.chunk(0)", "chunk", ValueError),
    ("lib.concat([x, v])", "concat", RuntimeError),
    ("lib.stack([x, x.t()])", "stack", RuntimeError),
    ("lib.stack([])", "stack", RuntimeError),
    ("x.repeat(2)", "repeat", RuntimeError),
    ("x.flip(0, 0)", "flip", RuntimeError),
    ("x.index_select(0, i)", "index_select", IndexError),
    ("x.index_add(0, k[:2], y)", "index_add", RuntimeError),
    ("x[4]", "indexing", IndexError),
    ("x[:, :, :]", "indexing", IndexError),
    ("x[..., 0, 0, 0]", "indexing", IndexError),
    ("x[::-1]", "indexing", ValueError),
    ("x[1.0]", "indexing", IndexError),
    ("x[v]", "indexing", IndexError),
    ("x[[4]]", "indexing", IndexError),
    ("x[[-5]]", "indexing", IndexError),
    ("x[[0], [3]]", "indexing", IndexError),
    ("x[[0, 1], [0, 1, 2]]", "indexing", IndexError),
    ("f[[4]] = 1; f", "indexing", IndexError),
    ("f[m.t()] = 1; f", "indexing", IndexError),
    ("f[0] = f; f", "indexing", RuntimeError),
    ("x[0] = 1; x", "indexing", RuntimeError),
    ("lib.einsum('ij,jk', x, y)", "einsum", RuntimeError),
    ("lib.einsum('ij,jk', x)", "einsum", RuntimeError),
    ("lib.einsum('i', x)", "einsum", RuntimeError),
    ("lib.einsum('ii', x)", "einsum", RuntimeError),
    ("lib.einsum('i1', x)", "einsum", RuntimeError),
    ("lib.einsum('ij->k', x)", "einsum", RuntimeError),
    ("c.diag()", "diag", RuntimeError),
    ("len(s)", "len", TypeError),
    ("bool(x)", "bool", RuntimeError),
    ("x.to('gpu')", "to", RuntimeError),
    ("n.byte().fill_(300)", "fill_", ValueError),
    ("n.requires_grad_()", "requires_grad_", RuntimeError),
]

# PyTorch does these.
REFUSED = [
    ("(x * 1).unsqueeze_(0)", NotImplementedError),
    ("(x * 1).detach_()", NotImplementedError),
    ("f.view(lib.int32)", NotImplementedError),
    ("x[[[0, 1], [1, 2]]]", IndexError),
]
