"""`proa exec` and the alias. Each case is a process of its own, since this one has PyTorch."""

import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

import proa

EXEC = ("-m", "proa", "exec")
OSCILLATOR = Path(__file__).with_name("oscillator.py")


def python(*arguments, cwd=None, status=0):
    environment = {**os.environ, "PYTHONPATH": str(Path(proa.__file__).parents[1])}
    result = subprocess.run(
        [sys.executable, *arguments],
        cwd=cwd,
        env=environment,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert result.returncode == status, result.stdout + result.stderr
    return result


@pytest.fixture
def run(tmp_path):
    def run(source, *arguments, command=EXEC, status=0):
        (tmp_path / "script.py").write_text(textwrap.dedent(source))
        return python(*command, "script.py", *arguments, cwd=tmp_path, status=status)

    return run


def test_a_pytorch_script_trains_as_it_does_under_pytorch():
    *expected, _ = map(float, python(OSCILLATOR).stdout.split())
    for options in [], ["--compile"]:
        result = python(*EXEC, OSCILLATOR, *options)
        *losses, error = map(float, result.stdout.split())
        np.testing.assert_allclose(losses, expected, rtol=1e-8)
        assert error < 1e-2
        assert re.fullmatch(r"proa \S+: running .* on cpu, with \d+ threads?\n", result.stderr)


def test_the_script_runs_as_python_would_run_it(run, tmp_path):
    (tmp_path / "beside.py").write_text("import torch")
    source = """
        import atexit, pickle, sys
        import beside

        class Mine: ...

        atexit.register(lambda: print(type(pickle.loads(pickle.dumps(Mine())))))
        print(__name__, __file__, sys.argv, sys.path[0])
        sys.exit(7)
    """
    arguments = ("--", "-h", "--version", "a b")
    expected = run(source.replace("import beside", ""), *arguments, command=(), status=7)
    assert run(source, *arguments, status=7).stdout == expected.stdout


def test_failures_are_reported_plainly(run, tmp_path):
    result = run("import torch\ntorch.ones(1).is_nested_nonsense", status=1)
    assert re.search(r'most recent call last\):\n  File ".*script.py", line 2', result.stderr)
    assert "lacks" not in result.stderr
    source = "import torch\ndel torch.Tensor.tolist\ntorch.ones(1).tolist()"
    assert "torch.Tensor.tolist is not available" in run(source, status=1).stderr
    source = "raise ImportError('libc10.so: cannot open shared object file')"
    assert "needs PyTorch's binaries" in run(source, status=1).stderr
    assert "cannot read gone.py" in python(*EXEC, "gone.py", cwd=tmp_path, status=2).stderr
    assert "SCRIPT" in python(*EXEC, status=2).stderr


@pytest.mark.parametrize("command", [EXEC, ()], ids=["exec", "install"])
def test_the_alias_holds_in_workers(run, tmp_path, command):
    (tmp_path / "work.py").write_text(
        "import torch.nn.functional as F, torch\n"
        "def work(x): return F.relu(torch.tensor(x)), torch.cuda.is_available()"
    )
    source = """
        if __name__ == "__main__":
            import proa
            proa.compat.install()

        import multiprocessing
        import work

        if __name__ == "__main__":
            for method in "spawn", "forkserver", "fork":
                with multiprocessing.get_context(method).Pool(1) as pool:
                    result = pool.apply_async(work.work, ([-1, 2],)).get(120)
                print(type(result[0]), *result)
    """
    assert run(source, command=command).stdout == "<class 'proa.Tensor'> tensor([0, 2]) False\n" * 3


def test_a_loader_feeds_training_whose_checkpoint_pytorch_resumes(run, tmp_path):
    source = """
        import sys
        import torch
        from torch.utils.data import TensorDataset
        from torch.utils.data.dataloader import DataLoader

        if __name__ == "__main__":
            model = torch.nn.Linear(1, 1)
            optimizer = torch.optim.NAdam(model.parameters(), 0.1)
            scheduler = torch.optim.lr_scheduler.MultiStepLR(optimizer, [1, 3], 0.5)
            parts = model, optimizer, scheduler
            for path in sys.argv[1:]:
                for part, state in zip(parts, torch.load(path)):
                    part.load_state_dict(state)
            options = {} if sys.argv[1:] else {"num_workers": 1, "multiprocessing_context": "spawn"}
            for (x,) in DataLoader(TensorDataset(torch.ones(2, 1)), **options):
                model(x).square().sum().backward()
                optimizer.step(), optimizer.zero_grad(), scheduler.step()
            if not sys.argv[1:]:
                torch.save([part.state_dict() for part in parts], "state.pt")
            print(*scheduler.get_last_lr(), model.weight.item(), model.bias.item())
    """
    run(source)
    ours, theirs = (run(source, "state.pt", command=c).stdout.split() for c in (EXEC, ()))
    assert ours[0] == theirs[0] == "0.025"
    np.testing.assert_allclose(np.float64(ours), np.float64(theirs), atol=1e-6)


def test_the_alias_is_refused_once_pytorch_is_imported():
    import torch

    with pytest.raises(RuntimeError, match="PyTorch is already imported"):
        proa.compat.install()
    assert sys.modules["torch"] is torch
    assert not hasattr(proa.Tensor, "is_xpu")


def test_the_alias_behaves(monkeypatch):
    """The cases share one process, in which pytest itself runs under the alias."""
    monkeypatch.delenv("PYTEST_ADDOPTS", raising=False)
    cases = Path(__file__).with_name("under_the_alias.py")
    assert re.search(r"\b[1-9]\d+ passed", python(*EXEC, cases).stdout)
