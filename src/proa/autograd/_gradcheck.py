"""Compares derivatives with central differences."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from proa import _C_ops
from proa._C import Tensor
from proa._exchange import from_numpy
from proa._placement import filled_like, moved
from proa.autograd._backward import as_list
from proa.autograd._function import is_tracked
from proa.autograd._grad_mode import enable_grad
from proa.autograd._jacobian import Found, jacobian_by_columns, jacobian_by_rows, pull_back
from proa.rules.dtypes import float64

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Array = NDArray[Any]

# They choose among PyTorch's ways of checking, and the way here is the thorough one.
_HINTS = frozenset(("fast_mode", "check_undefined_grad", "check_grad_dtypes", "masked"))


class GradcheckError(RuntimeError):
    """A derivative differs from the finite differences."""

    __module__ = "proa.autograd"


def gradcheck(
    func: Callable[..., Any],
    inputs: Any,
    *,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    raise_exception: bool = True,
    nondet_tol: float = 0.0,
    check_forward_ad: bool = False,
    check_backward_ad: bool = True,
    **hints: Any,
) -> bool:
    """Whether every derivative of `func(*inputs)` matches central differences of step `eps`.

    The inputs that require grad are moved in place, and should be float64. The error for a mismatch
    names the two elements; without `raise_exception` the result is False instead.
    """
    if unknown := sorted(name for name in hints.keys() - _HINTS if hints[name]):
        raise TypeError(f"gradcheck: {', '.join(unknown)} is not supported")
    if not (check_forward_ad or check_backward_ad):
        raise ValueError("gradcheck: one of check_forward_ad and check_backward_ad must be true")
    with enable_grad():
        check = _Check(func, as_list(inputs))
        numerical = check.differences(eps)
        try:
            if check_backward_ad:
                analytical = check.jacobian(jacobian_by_rows)
                check.compare(analytical, numerical, atol, rtol, "backward", "differences give")
                repeated = check.jacobian(jacobian_by_rows)
                check.compare(analytical, repeated, nondet_tol, 0, "backward", "a repeat gives")
                check.require_zero_from_zeros()
            if check_forward_ad:
                analytical = check.jacobian(jacobian_by_columns)
                check.compare(analytical, numerical, atol, rtol, "forward mode", "differences give")
        except GradcheckError:
            if raise_exception:
                raise
            return False
    return True


def gradgradcheck(
    func: Callable[..., Any], inputs: Any, grad_outputs: Any = None, **options: Any
) -> bool:
    """`gradcheck` of the gradient of `func`, as a function of `inputs` and then `grad_outputs`.

    The latter are random if left out. Output i is the gradient by the i-th input that has one.
    """
    import numpy as np

    arguments = as_list(inputs)
    count = len(arguments)
    if grad_outputs is None:
        with enable_grad():
            outputs = [x for x in as_list(func(*arguments)) if is_tracked(x)]
        random = np.random.default_rng(0)
        draws = [from_numpy(random.uniform(-1, 1, tuple(x.shape))) for x in outputs]
        grad_outputs = [
            moved(_C_ops.cast(draw, x.dtype), x._device).requires_grad_()
            for draw, x in zip(draws, outputs, strict=True)
        ]

    def gradient(*given: Any) -> tuple[Tensor, ...]:
        outputs = [x for x in as_list(func(*given[:count])) if is_tracked(x)]
        targets = list(filter(is_tracked, given[:count]))
        return tuple(x for x in pull_back(outputs, targets, given[count:], True) if x is not None)

    options["check_forward_ad"] = options.pop("check_fwd_over_rev", False)
    options["check_backward_ad"] = options.pop("check_rev_over_rev", True)
    return gradcheck(gradient, (*arguments, *as_list(grad_outputs)), **options)


def _values(tensor: Tensor) -> Array:
    return _C_ops.cast(_C_ops.detach(tensor), float64).numpy().copy()


_Jacobian = dict[tuple[int, int], "Array"]  # by the positions of the output and the input


class _Check:
    def __init__(self, func: Callable[..., Any], arguments: Sequence[Any]) -> None:
        self._call: Callable[[], list[Any]] = lambda: as_list(func(*arguments))
        self._inputs = {i: x for i, x in enumerate(arguments) if is_tracked(x)}
        if not self._inputs:
            raise ValueError("gradcheck: none of the inputs requires grad")
        for i, x in self._inputs.items():
            if x.dtype is not float64:
                warnings.warn(
                    f"gradcheck: input {i} is {x.dtype}; the differences need float64", stacklevel=3
                )
            if any(step == 0 and size > 1 for step, size in zip(x._strides, x.shape, strict=True)):
                raise RuntimeError(f"gradcheck: the elements of input {i} share memory; clone it")
        results = dict(enumerate(self._call()))
        # Where none has a history, all must be constant.
        self._outputs = {i: x for i, x in results.items() if is_tracked(x)} or {
            i: x for i, x in results.items() if isinstance(x, Tensor) and x.dtype.is_floating_point
        }

    def _zeros(self) -> _Jacobian:
        import numpy as np

        return {
            (i, j): np.zeros((*output.shape, *input.shape))
            for i, output in self._outputs.items()
            for j, input in self._inputs.items()
        }

    def differences(self, eps: float) -> _Jacobian:
        import numpy as np

        blocks = self._zeros()
        for j, input in self._inputs.items():
            elements = input.data  # so that the writes are not counted
            for index in np.ndindex(*input.shape):
                centre, sides = elements[index].item(), []
                try:
                    for step in (eps, -eps):
                        elements[index] = centre + step
                        results = self._call()
                        sides.append({i: _values(results[i]) for i in self._outputs})
                finally:
                    elements[index] = centre
                for i in self._outputs:
                    blocks[i, j][(..., *index)] = (sides[0][i] - sides[1][i]) / (2 * eps)
        return blocks

    def jacobian(self, compute: Callable[..., list[Found]]) -> _Jacobian:
        rows = compute(list(self._outputs.values()), list(self._inputs.values()), False)
        return self._zeros() | {
            (i, j): _values(block)
            for i, row in zip(self._outputs, rows, strict=True)
            for j, block in zip(self._inputs, row, strict=True)
            if block is not None
        }

    def compare(
        self, found: _Jacobian, expected: _Jacobian, atol: float, rtol: float, mode: str, other: str
    ) -> None:
        import numpy as np

        for (i, j), block in found.items():
            right = expected[i, j]
            wrong = ~np.isclose(block, right, rtol, atol)
            if wrong.any():
                gaps = np.where(wrong, np.nan_to_num(abs(block - right), nan=math.inf), -1)
                worst = tuple(map(int, np.unravel_index(gaps.argmax(), block.shape)))
                rank = self._outputs[i].ndim
                raise GradcheckError(
                    f"Jacobian mismatch for output {i} with respect to input {j}, in {wrong.sum()}"
                    f" of {wrong.size} entries. The worst is of the output's element {worst[:rank]}"
                    f" by the input's element {worst[rank:]}: {mode} gives {block[worst]:.9g}, but"
                    f" {other} {right[worst]:.9g}"
                )

    def require_zero_from_zeros(self) -> None:
        outputs = list(self._outputs.values())
        zeros = [filled_like(x, 0) for x in outputs]
        grads = pull_back(outputs, list(self._inputs.values()), zeros, False)
        for j, grad in zip(self._inputs, grads, strict=True):
            if grad is not None and _values(grad).any():
                raise GradcheckError(
                    f"the gradient of input {j} is not zero where that of every output is:"
                    " backward must multiply by the gradient that it is given"
                )
