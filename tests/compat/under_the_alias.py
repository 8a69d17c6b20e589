"""Tests that need `torch` to be Proa. test_exec.py runs this file with `proa exec`."""

import importlib
import importlib.util
import pickle
import sys
import types

import numpy as np
import pytest
import torch

import proa


@pytest.mark.parametrize(
    ("module", "name", "expected"),
    [
        ("torch", "sin", proa.sin),
        ("torch.random", "manual_seed", proa.manual_seed),
        ("torch.nn.functional", "relu", proa.nn.functional.relu),
        (
            "torch.nn.init",
            "_calculate_fan_in_and_fan_out",
            proa.nn.init._calculate_fan_in_and_fan_out,
        ),
        ("torch.nn.modules.linear", "Linear", proa.nn.Linear),
        ("torch.nn.parameter", "Parameter", proa.nn.Parameter),
        ("torch.optim.optimizer", "Optimizer", proa.optim.Optimizer),
        ("torch.optim.lr_scheduler", "_LRScheduler", proa.optim.lr_scheduler.LRScheduler),
    ],
)
def test_modules_hold_proas_own_objects(module, name, expected):
    reached = torch
    for part in module.split(".")[1:]:
        reached = getattr(reached, part)
    assert reached is importlib.import_module(module)
    assert getattr(reached, name) is expected


def test_star_imports_and_dir():
    names = {}
    exec("from torch import *\nfrom torch.nn import *", names)
    assert {"tanh", "autocast", "Linear", "DataParallel"} <= names.keys()
    assert {"nn", "tanh", "autocast"} <= set(dir(torch))


def test_shims_stay_out_of_proa():
    assert torch.cuda and torch.autograd.Variable and torch.jit.is_scripting
    assert not hasattr(proa, "cuda")
    assert not hasattr(proa.autograd, "Variable")
    assert proa.__version__ != torch.__version__


def test_what_proa_gains_appears_and_displaces_a_stand_in(monkeypatch, tmp_path):
    (tmp_path / "novel.py").write_text("answer = 42")
    monkeypatch.setattr(proa.nn, "__path__", [*proa.nn.__path__, str(tmp_path)])
    monkeypatch.delattr(torch, "autocast")  # the alias keeps what it has once looked up
    monkeypatch.setattr(proa, "autocast", "its own", raising=False)
    from torch.nn.novel import answer

    assert (answer, torch.autocast) == (42, "its own")


def test_what_proa_lacks_says_so_and_can_be_probed():
    with pytest.raises(AttributeError, match=r"torch.nn.Novelty is not available: .* is Proa"):
        _ = torch.nn.Novelty
    for statement in "from torch.nn import Novelty", "import torch._dynamo", "import torch.rules":
        with pytest.raises(ImportError, match="is Proa"):
            exec(statement)
    assert not hasattr(torch, "_inductor")
    assert importlib.util.find_spec("torch._inductor") is None
    assert importlib.util.find_spec("torch.mps") is not None
    with pytest.raises(NotImplementedError, match="spawn is not available"):
        torch.multiprocessing.spawn(print)


def test_packages_that_need_the_binaries_say_so():
    with pytest.raises(ImportError, match="torchvision needs PyTorch's binaries"):
        importlib.import_module("torchvision.transforms")
    with pytest.raises(AttributeError, match=r"fast_ops, which uses torch.ops, needs PyTorch's"):
        exec("import torch; torch.ops.load_library", {"__name__": "fast_ops.loader"})
    with pytest.raises(ImportError, match="needs PyTorch's binaries"):
        importlib.import_module("torch._C")


def test_no_device_is_found():
    backends = torch.backends
    for kind in torch.cuda, torch.mps, torch.xpu, torch.accelerator, backends.mps, backends.cudnn:
        assert kind.is_available() is False
    assert (torch.cuda.device_count(), torch.accelerator.current_accelerator()) == (0, None)
    assert not (torch.cuda.is_bf16_supported() or torch.ones(1).is_xpu or torch.version.cuda)
    with pytest.raises(RuntimeError, match="no accelerator"):
        torch.cuda.set_device(0)
    with pytest.raises(RuntimeError, match="cuda"):
        torch.cuda.FloatTensor(1)
    backends.cuda.matmul.allow_tf32 = backends.cudnn.deterministic = True
    assert backends.cuda.matmul.allow_tf32 and backends.cudnn.deterministic


def test_the_version_compares_by_number():
    version = torch.__version__
    assert version.split(".")[0] == "2"
    assert version >= "2.2" and version > (1, 13) and version < "10.0.1+cpu"
    assert version == "2.13" and version != "nightly"
    assert type(pickle.loads(pickle.dumps(version))) is str


def test_mixed_precision_is_off_or_refused():
    for make in torch.cuda.amp.GradScaler, torch.cuda.amp.autocast, torch.amp.GradScaler:
        with pytest.warns(UserWarning, match="no device 'cuda'"):
            make()
    for make in torch.autocast, torch.amp.GradScaler:
        with pytest.raises(NotImplementedError, match="no mixed precision"):
            make("cpu")
    square = torch.autocast("cpu", torch.bfloat16, enabled=False)(lambda x: x @ x)
    assert square(torch.ones(2, 2)).dtype is torch.float32


def test_layout_hints_change_no_value():
    x, hint = torch.rand(1, 2, 3, 3), {"memory_format": torch.channels_last}
    for same in x.to("cpu", **hint), x.contiguous(**hint), x.clone(**hint), x.pin_memory():
        assert torch.equal(same, x)
    assert not pickle.loads(pickle.dumps(torch.zeros_like))(x, **hint).any()
    layer = torch.nn.DataParallel(torch.nn.Conv2d(2, 1, 1)).to(**hint)
    assert torch.equal(layer(x), layer.module(x))
    with pytest.raises(TypeError, match=r"not a torch.memory_format"):
        x.to(memory_format="last")


def test_older_spellings():
    source = torch.ones(2, requires_grad=True) * 2
    leaf = torch.autograd.Variable(source)
    assert leaf.is_leaf and not leaf.requires_grad and isinstance(source, torch.autograd.Variable)
    torch.set_default_tensor_type("torch.DoubleTensor")
    assert torch.ones(1).dtype is torch.float64
    torch.set_default_tensor_type(torch.FloatTensor)
    assert torch.ones(1).dtype is torch.float32


def test_compile_takes_hints():
    @torch.jit.ignore
    def shifted(x):
        return x + torch.compiler.is_compiling()

    compiled = torch.compile(backend="inductor", options={"epilogue_fusion": True})(shifted)
    assert (compiled(torch.ones(())).item(), shifted(torch.ones(())).item()) == (2, 1)
    assert torch.compile(disable=True)(shifted) is shifted
    with pytest.raises(NotImplementedError, match="backend"):
        torch.compile(shifted, backend=print)


def test_summary_writer_comes_from_tensorboardx(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboardX", None)
    assert importlib.util.find_spec("torch.utils.tensorboard") is None
    with pytest.raises(ImportError, match="pip install tensorboardX"):
        importlib.import_module("torch.utils.tensorboard")

    class Writer:
        def add_scalars(self, tag, values):
            return values["loss"]

    monkeypatch.setitem(sys.modules, "tensorboardX", types.SimpleNamespace(SummaryWriter=Writer))
    from torch.utils.tensorboard import SummaryWriter

    given = SummaryWriter().add_scalars("tag", {"loss": torch.ones(1, requires_grad=True)})
    assert isinstance(given, np.ndarray) and given == 1


def test_older_signatures_and_names():
    x, y = torch.ones(2), torch.tensor([2.0, 4.0])
    assert x.add(3, y).tolist() == [7, 13] and x.clone().addcmul_(0.5, y, y).tolist() == [3, 9]
    assert torch.compile(lambda x: x.sub(2, y), fullgraph=True)(x).tolist() == [-3, -7]
    assert x.type() == "torch.FloatTensor" and x.type(x.long().type()).dtype is torch.int64
    assert torch.nn.init.constant(x, 3).tolist() == [3, 3]
    assert torch.nn.functional.upsample(y.view(1, 1, 2), 4).flatten().tolist() == [2, 2, 4, 4]
    matrix = torch.randn(4, 3)
    u, s, v = torch.svd(matrix)
    assert torch.allclose(u * s @ v.t(), matrix, atol=1e-5)
    with pytest.raises(AssertionError, match="why"):
        torch._assert(False, "why")


def test_private_names_that_programs_import():
    import torch.multiprocessing as mp
    from torch.nn.modules.batchnorm import _BatchNorm
    from torch.nn.modules.utils import _pair, consume_prefix_in_state_dict_if_present

    assert _pair(3) == (3, 3) and _pair([1, 2]) == (1, 2)
    state = {"module.module.a": 1, "module.a": 2, "b.module.c": 3}
    consume_prefix_in_state_dict_if_present(state, "module.")
    assert state == {"module.a": 1, "a": 2, "b.module.c": 3}
    assert isinstance(torch.nn.BatchNorm2d(1), _BatchNorm)
    assert not isinstance(torch.nn.InstanceNorm2d(1), _BatchNorm | torch.nn.SyncBatchNorm)
    with pytest.raises(NotImplementedError, match="spawn"):
        mp.spawn(print)


def test_data_parallel_is_captured_whole():
    layer, x = torch.nn.Linear(2, 1), torch.ones(2)
    compiled = torch.compile(torch.nn.DataParallel(layer), fullgraph=True)
    assert torch.allclose(compiled(x), layer(x))


def test_foreach_functions():
    xs, ys = [torch.ones(1), torch.ones(2)], [torch.full((1,), 2.0), torch.full((2,), 3.0)]
    torch._foreach_add_(xs, ys, alpha=2)
    torch.compile(lambda: torch._foreach_addcmul_(xs, ys, ys, [1, -1]), fullgraph=True)()
    assert [x.tolist() for x in torch._foreach_mul(xs, 2)] == [[18], [-4, -4]]
    with pytest.raises(ValueError, match="length"):
        torch._foreach_add_(xs, ys[:1])


if __name__ == "__main__":
    sys.exit(pytest.main([__file__, "-q", "-p", "no:cacheprovider"]))
