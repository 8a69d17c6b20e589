"""Other processors: their schedules run here, and their code compiles."""

import os
import platform
import re
import subprocess
import sys

import llvmlite.binding as llvm
import numpy as np
import pytest

from proa.compiler import _target
from proa.compiler import llvm as printer
from proa.compiler.llvm import _link, _native
from proa.ir import ops
from tests.compiler.harness import check
from tests.compiler.test_tiles import burgers, check_tiled, layers, points

MACHINES = {
    _target.SSE2: "x86_64-unknown-linux-gnu",
    _target.AVX512: "x86_64-unknown-linux-gnu",
    _target.NEON: "aarch64-unknown-linux-gnu",
}
ELF_MACHINES = {"x86_64": 62, "aarch64": 183}
# The instruction of a matrix product's inner loop, on whole vectors.
PRODUCTS = {
    _target.SSE2: r"mulps\s.*%xmm",
    _target.AVX512: r"vfmadd\d+ps\s.*%zmm",
    _target.NEON: r"fmla\s+v\d+\.4s",
}


def loops(x):
    y = ops.where(ops.gt(x, 0), ops.sin(ops.mul(x, 1e9)), ops.round(x))
    return y, ops.amax(y, (1,)), ops.sum(ops.lt(y, 0), (0,))


@pytest.mark.parametrize("target", MACHINES, ids=lambda target: target.name)
def test_the_schedule_of_another_processor(target, monkeypatch):
    """LLVM splits or joins vectors to suit this processor, so the same text runs here."""
    host, compile_object = _native.host_target(), _native.compile_object
    _native._machine(host)
    texts = []

    def compile_for_host(text, _):
        texts.append(text)
        return compile_object(text, host)

    monkeypatch.setattr(_link, "_addresses", {})
    monkeypatch.setattr(_native, "compile_object", compile_for_host)
    for module in (printer, _native):
        monkeypatch.setattr(module, "host_target", lambda: target)
    for dtype in (np.float32, np.float64):
        check_tiled(burgers, points(301, 2, dtype=dtype), *layers(2, 11, 23, 1, dtype=dtype))
    check(loops, points(50, 37))

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple(MACHINES[target]).create_target_machine(_native._CPUS[target])
    monkeypatch.setattr(_native, "_machine", lambda _: machine)
    for text in texts:
        image = compile_object(text, target)
        assert (image[:4], image[18]) == (b"\x7fELF", ELF_MACHINES[machine.triple.split("-")[0]])
    listings = (machine.emit_assembly(llvm.parse_assembly(text)) for text in texts)
    assert any(re.search(PRODUCTS[target], listing) for listing in listings)


def run_python(source, **variables):
    environment = os.environ | variables | {"PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-c", f"from tests.compiler.test_targets import *\n{source}"]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=100)


def test_the_lowest_instruction_set_gives_eager_bits_and_debugging_shows_the_code():
    source = "check(loops, points(50, 37)); check_tiled(burgers, points(99, 2), *layers(2, 9, 1))"
    done = run_python(source, PROA_ISA="baseline", PROA_DEBUG="5")
    assert done.returncode == 0, done.stderr[-2000:]
    lowest = "sse2" if platform.machine() == "x86_64" else "neon"
    for shown in (f"kernels for {lowest}: ", "for i0 < $", "rows in tiles of", "define void @"):
        assert shown in done.stderr


def test_an_unknown_instruction_set_is_refused(monkeypatch):
    monkeypatch.setenv("PROA_ISA", "mmx")
    with pytest.raises(ValueError, match="PROA_ISA must be baseline, avx2 or avx512, but is mmx"):
        _native.host_target.__wrapped__()
