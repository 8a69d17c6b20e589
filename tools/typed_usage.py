"""A user's script, which `check_install.py` runs and gives to mypy.

Under `--strict` an ignore that is not needed is an error, so each one shows a mistake being caught.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, assert_type

import proa
import proa.nn.functional as F
from proa import Tensor, nn

x = proa.randn(4, 3, requires_grad=True)
assert_type(x, Tensor)
assert_type(proa.tanh(x), Tensor)
assert_type(proa.cat([x, x], dim=1), Tensor)
assert_type(x.tanh(), Tensor)
assert_type(x.sum(dim=0, keepdim=True), Tensor)
assert_type((2 * x @ x.T - 1)[0].view(-1).to(proa.float64), Tensor)
assert_type(x.shape, proa.Size)
assert_type(x.dtype, proa.dtype)
assert_type(x.grad, Tensor | None)
assert_type(x.numel(), int)
assert_type(F.gelu(x), Tensor)

# Submodules that are imported on first use.
layer = proa.nn.Linear(3, 2)
assert_type(layer, nn.Linear)
assert_type(layer.parameters(), Iterator[nn.Parameter])
assert_type(proa.optim.Adam(layer.parameters(), lr=1e-3), proa.optim.Adam)
assert_type(proa.linalg.inv(proa.eye(2)), Tensor)
assert_type(proa.special.erf(x), Tensor)
assert_type(proa.static.Program(), proa.static.Program)


@proa.compile
def energy(x: Tensor) -> Tensor:
    return x.square().sum()


assert_type(energy(x), Tensor)
assert_type(energy.recompiles, list[str])

if TYPE_CHECKING:
    proa.tanhh(x)  # type: ignore[attr-defined]
    proa.tanh("x")  # type: ignore[arg-type]
    x.tanhh()  # type: ignore[attr-defined]
    x.sum(dims=0)  # type: ignore[call-arg]
    proa.nn.Linear(3, "2")  # type: ignore[arg-type]
    energy("x")  # type: ignore[arg-type]
