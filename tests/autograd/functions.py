"""Functions and hooks, written once for Proa and for PyTorch."""

from types import SimpleNamespace


def functions(lib):
    Function = lib.autograd.Function

    class Skewed(Function):
        """Its backward is not the derivative of its forward, and reads its input and output."""

        @staticmethod
        def forward(ctx, x):
            y = x.tanh()
            ctx.save_for_backward(x, y)
            return y

        @staticmethod
        def backward(ctx, grad):
            x, y = ctx.saved_tensors
            return grad * (2 * y + x.sin())

    class Recursive(Function):
        """Each order applies it again, with another factor."""

        @staticmethod
        def forward(x, factor=2):
            return x.sin() * factor

        @staticmethod
        def setup_context(ctx, inputs, output):
            ctx.save_for_backward(inputs[0])
            ctx.factor = inputs[1]

        @staticmethod
        def backward(ctx, grad):
            return grad * Recursive.apply(*ctx.saved_tensors, ctx.factor + 1), None

    class Reversal(Function):
        @staticmethod
        def forward(ctx, x, scale):
            ctx.scale = scale
            return x

        @staticmethod
        def backward(ctx, grad):
            return -ctx.scale * grad, None

    class Mixed(Function):
        @staticmethod
        def forward(ctx, x, name, w):
            ctx.set_materialize_grads(name == "zeros")
            ctx.save_for_backward(w, None, x)
            mask = (x > 0).to(x.dtype)
            ctx.mark_non_differentiable(mask)
            return x * w, name, mask, x + w

        @staticmethod
        def backward(ctx, product, name, mask, total):
            w, nothing, x = ctx.saved_tensors
            assert name is None and nothing is None
            return 3 * product * w + (0 if total is None else total), None, product * x

    class InPlace(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.mark_dirty(x.mul_(0.5).exp_())
            ctx.save_for_backward(x)
            return x

        @staticmethod
        def backward(ctx, grad):
            return 3 * grad * ctx.saved_tensors[0]

    class OnContext(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.out, ctx.mask = x.exp(), x < 0
            return ctx.out

        @staticmethod
        def backward(ctx, grad):
            grad = grad.clone()
            grad.masked_fill_(ctx.mask, 0)
            return grad * ctx.out * lib.tensor(2.0)

    return SimpleNamespace(**locals())


def written_through_a_view(f, x):
    y = x * 1
    f.InPlace.apply(y[..., 1:])
    return y * y


def hooked_after_a_use(f, x):
    y = x.tanh()
    mask, z = y > 0, y * y
    y.register_hook(lambda grad: grad * 3 * mask)
    y.register_hook(lambda grad: grad * y + 1)
    return z + y * x


def hooked_then_written(f, x):
    y = x * x
    y.register_hook(lambda grad: grad * 5)
    y.mul_(3)
    y.register_hook(lambda grad: grad + 1)
    return y.sin()


def scaled_by_a_hook(f, x):
    y = x.exp()
    y.register_hook(lambda grad: grad * x)
    return y * y


CASES = {
    "skewed": lambda f, x: f.Skewed.apply(x * x) * x,
    "recursive": lambda f, x: f.Recursive.apply(x) * x,
    "an input as it is": lambda f, x: f.Reversal.apply(x.sin(), 0.5) ** 3,
    "zeros for an unused result": lambda f, x: f.Mixed.apply(x, "zeros", x.sin().sum())[0] * x,
    "None for an unused result": lambda f, x: f.Mixed.apply(x, "none", x.cos())[0] * x,
    "in place": lambda f, x: f.InPlace.apply(x * x) * x,
    "in place on a view": written_through_a_view,
    "tensors on ctx": lambda f, x: f.OnContext.apply(x) * x,
    "a linear hook": scaled_by_a_hook,
    "hooks after a use": hooked_after_a_use,
    "hooks around a write": hooked_then_written,
}


def orders(lib, function, x, count=4):
    """The value and its derivatives."""
    found = [function(x)]
    for _ in range(count):
        found += lib.autograd.grad((found[-1] * x).sum(), x, create_graph=True)
    return found
