"""The verifier and the printed form."""

import pytest

import proa
from proa import ir
from proa.ir import ops
from proa.ir._sizes import broadcast_size, size_max, size_min
from proa.transforms._rewriter import program_pass
from tests.transforms.programs import build, call, grad


def sample():
    def function(x, w):
        (y,) = call(lambda a: [ops.tanh(a)], ops.matmul(x, w))
        return grad(ops.mul(y, 2.0), x)

    return build(function, ("n", 3), (3, 2))


def swap_ops(program):
    program.ops[:2] = program.ops[1::-1]


def open_block(program):
    program.ops[1].blocks[0].ops[0].inputs = program.ops[0].outputs


def setter(find, name, value):
    return lambda program: setattr(find(program), name, value)


FAULTS = {
    r"op 0 \(call\): input 0, .* is not defined before its use\n  at model.py:7": swap_ops,
    "is defined twice": lambda p: p.ops.append(p.ops[0]),
    "has the producer None": setter(lambda p: p.ops[0].outputs[0], "producer", None),
    r"is float64\[n, 5\], but must be float64\[n, 2\]": setter(
        lambda p: p.ops[0].outputs[0], "shape", (ir.symbol("n"), 5)
    ),
    "cannot be multiplied": setter(lambda p: p.inputs[1], "shape", (4, 2)),
    r"\(mul\): output 0 is float32": setter(lambda p: p.ops[2].outputs[0], "dtype", proa.float32),
    r"\(grad\): output 0 is float64\[\]": setter(lambda p: p.outputs[0], "shape", ()),
    r"\(call\): op 0 \(tanh\): input 0, .* is not defined": open_block,
    "there must be 2 inputs, not 0": setter(lambda p: p.ops[0], "inputs", ()),
    "output 1, .* is not defined": lambda p: p.outputs.append(ir.Value((), proa.float64)),
    "written-back value 0 is": lambda p: p.write_backs.update({p.inputs[1]: p.outputs[0]}),
    "is not an input": lambda p: p.write_backs.update({p.outputs[0]: p.outputs[0]}),
}


@pytest.mark.parametrize("message", FAULTS)
def test_the_verifier_names_each_fault(message):
    program = sample()
    FAULTS[message](program)
    with pytest.raises(ir.VerificationError, match=message):
        ir.verify(program)


def test_a_faulty_pass_is_named():
    @program_pass
    def shuffle(program):
        swap_ops(program)
        return program

    with pytest.raises(ir.VerificationError, match="shuffle made a faulty program"):
        shuffle(sample())


def test_the_printed_form():
    program = sample()
    program.write_backs[program.inputs[0]] = program.outputs[0]
    lines = repr(program).splitlines()
    assert lines[1].endswith("  # model.py:7, in forward")
    assert [line.split("#")[0].rstrip() for line in lines] == [
        "program(%x0: float64[n, 3], %x1: float64[3, 2]):",
        "  %0: float64[n, 2] = matmul(%x0, %x1)",
        "  %1: float64[n, 2] = call(%0, name='inner')",
        "    block(%2: float64[n, 2]):",
        "      %3: float64[n, 2] = tanh(%2)",
        "      return %3",
        "  %4: float64[n, 2] = mul(%1, 2.0)",
        "  %5: float64[n, 2] = full(size=(n, 2), fill_value=1, dtype=float64)",
        "  %6: float64[n, 3] = grad(%4, %5, %x0, outputs=1)",
        "  write %x0 <- %6",
        "  return %6",
    ]


def test_names_are_escaped_and_never_confused():
    names = ["a\nb\x1b", "0", "x", "x"]
    program = build(lambda *xs: xs, *[ir.Value((), proa.int64, name=name) for name in names])
    assert repr(program).splitlines()[1:] == [r"  return %'a\nb\x1b', %'0', %x, %0"]


def test_clamping_a_size_twice_changes_nothing():
    n = ir.symbol("n")
    clamped = size_min(n, 512)
    assert size_min(size_max(clamped, 0), 512) == clamped
    assert broadcast_size(clamped, n) == n
    assert not clamped > 0 and not clamped < 512
