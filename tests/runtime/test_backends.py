import numpy as np
import pytest

from proa import runtime
from proa.backends.cpu import CpuBackend
from proa.ir import ops
from tests.runtime.programs import NumpyBackend, build, constant, draw, layout


class Picky(CpuBackend):
    """Wants fused ops as their parts, except layer_norm, which it declines."""

    name = "picky"

    def why_not(self, op):
        return {"matmul": "BLAS is faster", "layer_norm": "the kernel is faster"}.get(op.type)

    def wants_whole(self, op):
        return op.type == "layer_norm"

    def create_workload(self, data):
        workload = super().create_workload(data)
        workload.backend = self.name
        return workload


def model(_, x, weight, bias):
    return ops.log_softmax(ops.layer_norm(ops.linear(x, weight, bias), (4,)), -1)


MODEL = build(model, x=(2, 3), weight=(4, 3), bias=(4,))
FEED = {"x": draw(2, 3), "weight": draw(4, 3, seed=1), "bias": draw(4, seed=2)}


def test_fused_ops_go_whole_to_the_next_backend_or_are_taken_apart():
    net = runtime.load(MODEL, (Picky(), "cpu"))
    assert layout(net)[:2] == [("cpu", ("linear",)), ("cpu", ("layer_norm",))]
    assert {backend for backend, _ in layout(net)[2:]} == {"picky"}
    assert ("picky", ("exp",)) in layout(net)
    assert [(r.op_type, r.backend, r.reason) for r in net.fallbacks] == [
        ("linear", "picky", "its part matmul is refused: BLAS is faster"),
        ("layer_norm", "picky", "the kernel is faster"),
    ]
    expected = runtime.load(MODEL, ("cpu",)).run(FEED)["output_0"]
    np.testing.assert_allclose(net.run(FEED)["output_0"].numpy(), expected.numpy(), atol=1e-5)


def test_an_op_that_nobody_takes_whole_is_taken_apart():
    net = runtime.load(build(lambda _, x: ops.layer_norm(x, (4,)), x=(2, 4)), [Picky()])
    assert ("picky", ("sum",)) in layout(net) and net.fallbacks == ()


@pytest.mark.parametrize("rows", [2, "n"])
def test_ops_that_no_backend_takes_are_listed_when_loading(rows):
    program = build(lambda _, x: ops.matmul(x, ops.transpose(x, 0, 1)), x=(rows, 3))
    with pytest.raises(runtime.UnsupportedError) as caught:
        runtime.load(program, (Picky(), NumpyBackend()))
    assert str(caught.value).splitlines() == [
        "none of the backends ['picky', 'numpy'] takes matmul",
        "  matmul is not on picky: BLAS is faster (at model.py:7, in forward)",
        "  matmul is not on numpy: it has no ufunc (at model.py:7, in forward)",
    ]


@pytest.mark.parametrize(
    ("backends", "error", "message"),
    [
        (("gpu",), ValueError, "no backend 'gpu'; choose from .*'cpu'"),
        (("cpu.x",), ValueError, "no backend 'cpu.x'"),
        ((), ValueError, "backends is empty"),
        (("cpu", "cpu"), ValueError, "twice"),
        ("cpu", TypeError, "must be a list"),
        ((None,), TypeError, "names or Backends"),
    ],
)
def test_a_wrong_backend_list(backends, error, message):
    with pytest.raises(error, match=message):
        runtime.load(MODEL, backends)


def test_a_third_party_registers_by_entry_point(tmp_path, monkeypatch):
    (info := tmp_path / "extra-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: extra\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(
        "[proa.backends]\nnumpy = tests.runtime.programs:NumpyBackend\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    assert "numpy" in runtime.backend_names()
    net = runtime.load(build(lambda _, x: ops.exp(x), x=(1,)), ("numpy",))
    assert net.run({"x": [0]})["output_0"].item() == 1 and layout(net) == [("numpy", ("exp",))]


def test_values_are_copied_only_where_memory_differs():
    weight = draw(3, seed=1)

    def function(program, x):
        early = ops.sin(x)
        middle = ops.cos(ops.exp(ops.mul(early, constant(program, weight))))
        program.write_backs[x] = last = ops.sub(middle, early)
        return last, middle

    device = NumpyBackend()
    net = runtime.load(build(function, x=("n", 3)), (device, "cpu"))
    for rows in (2, 4):
        x = draw(rows, 3)
        middle = np.cos(np.exp(np.sin(x) * weight))
        expected = [middle - np.sin(x), middle]
        results = [tensor.numpy() for tensor in net.run({"x": x}).values()]
        np.testing.assert_allclose([*results, x], [*expected, expected[0]], atol=1e-5)
    assert [backend for backend, _ in layout(net)] == ["cpu", "numpy", "numpy", "cpu", "numpy"]
    assert device.log == ["constant"] + ["upload", "download", "upload", "upload", "download"] * 2


def test_a_group_that_loses_a_value_is_reported():
    class Careless(Picky):
        def group(self, program, assignment):
            return program.ops[1:]

    program = build(lambda _, x: ops.sin(ops.exp(x)), x=(2,))
    with pytest.raises(ValueError, match="read before any op computes it"):
        runtime.load(program, [Careless()])
