import copy
import pickle

import pytest
import torch

import proa
from proa import nn


def affine(lib):
    class Affine(lib.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = lib.nn.Parameter(lib.tensor([2.0, 3.0]))
            self.register_buffer("count", lib.tensor(1))

        def forward(self, x, n=1, shift=0):
            return x * self.weight * n + shift, x.sum()

    return Affine()


def shown(nest):
    if isinstance(nest, tuple):
        return [shown(item) for item in nest]
    return nest.tolist() if hasattr(nest, "tolist") else nest


def forward_hooks(lib):
    module, log = affine(lib), []
    module.register_forward_pre_hook(lambda m, args: args[0] + 1)
    module.register_forward_pre_hook(lambda m, args: (args[0] * 2,), prepend=True)
    module.register_forward_pre_hook(lambda m, a, k: (a, {"shift": 5} | k), with_kwargs=True)
    module.register_forward_hook(lambda m, a, k, out: log.append((k, shown(out))), with_kwargs=True)
    module.register_forward_hook(lambda m, a, out: log.append(out is None), always_call=True)
    with module.register_forward_hook(lambda m, a, out: out[0], prepend=True):
        log.append(shown(module(lib.ones(2))))
    log.append(shown(module(lib.ones(2), n=2)))
    with pytest.raises(RuntimeError):
        module(lib.ones(3))
    return log


def backward_hooks(lib):
    module, log = affine(lib), []
    module.register_full_backward_pre_hook(lambda m, out: (out[0] * 2, out[1]))
    module.register_full_backward_hook(lambda m, into, out: log.append(shown((into, out))))
    for x in (lib.ones(2), lib.ones(2, requires_grad=True)):
        module(x, 4)[0].sum().backward()
    module.register_full_backward_hook(lambda m, into, out: (-into[0], None), prepend=True)
    sum(y.sum() for y in module(x, 4)).backward()
    return log, shown((x.grad, module.weight.grad))


def state_hooks(lib):
    model, log = lib.nn.Sequential(affine(lib)), []

    def rename(state, old, new):
        state[new] = state.pop(old)

    child = model[0]
    child.register_state_dict_pre_hook(lambda m, prefix, keep: log.append(prefix))
    child.register_state_dict_post_hook(lambda m, s, p, _: rename(s, p + "weight", p + "w"))
    child.register_load_state_dict_pre_hook(lambda m, s, p, *_: rename(s, p + "w", p + "weight"))
    child.register_load_state_dict_post_hook(lambda m, keys: log.append(shown(m.weight)))
    model.register_load_state_dict_post_hook(lambda m, keys: keys.missing_keys.remove("0.count"))
    log.append(list(model.state_dict()))
    state = {"0.w": lib.zeros(2)}
    model.load_state_dict(state)
    return log, list(state)


def members(lib):
    model = lib.nn.Sequential(affine(lib))
    model.set_submodule("0.inner", lib.nn.Tanh())
    state = {"0.weight": lib.ones(2, dtype=lib.float64), "0.count": lib.tensor(7)}
    model.load_state_dict(state, assign=True)
    weight = model.get_parameter("0.weight")
    facts = weight.data_ptr() == state["0.weight"].data_ptr(), weight.requires_grad
    with pytest.raises(AttributeError):
        model.get_parameter("0.count")
    count = model.type(lib.float32).get_buffer("0.count")
    return facts, count.dtype == lib.float32, [name for name, _ in model.named_modules()]


@pytest.mark.filterwarnings("ignore:Full backward hook")
@pytest.mark.parametrize("scenario", [forward_hooks, backward_hooks, state_hooks, members])
def test_as_in_pytorch(scenario):
    assert scenario(proa) == scenario(torch)


def doubled(module, args, output):
    return 2 * output


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_a_copy_has_hooks_of_its_own(clone):
    module = nn.Identity()
    module.handle = module.register_forward_hook(doubled)
    twin = clone(module)
    assert twin(1) == 2
    twin.handle.remove()
    assert (module(1), twin(1)) == (2, 1)


def test_a_compiled_module_follows_its_forward_hooks():
    model, x = nn.Sequential(nn.ReLU()), proa.ones(1, requires_grad=True)
    model.compile(backends=("cpu",), fullgraph=True)
    assert model(x) == 1
    with model[0].register_forward_hook(doubled):
        assert model(x) == 2
    assert model(x) == 1
    model[0].register_full_backward_hook(lambda *_: None)
    with pytest.raises(proa.jit.CaptureError, match="backward hooks of a ReLU"):
        model(x)
