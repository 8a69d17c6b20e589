"""The L-BFGS estimate of the inverse Hessian, in the compact form of Byrd, Nocedal and Schnabel."""

from __future__ import annotations

from proa._C import Tensor
from proa.functions import cat
from proa.rules.dtypes import float64


class InverseHessian:
    """Learns from recent steps `s` and the changes `y` that they made to the gradient.

    With those as the rows of S and Y, let R be the triangle of `S @ Y.T` that pairs each step with
    its own and later changes, and D its diagonal. The estimate is

        V.T @ (scale * V) + U.T @ D @ U,  where U = inv(R) @ S and V = I - Y.T @ U.

    That is what the two-loop recursion computes, but takes six matrix-vector products however long
    the history is. A new pair overwrites the oldest row: no formula depends on the rows' order.
    """

    def __init__(self, model: Tensor) -> None:
        """`model` is a vector like the steps."""
        self.scale = 1.0
        self._rows: list[int] = []  # oldest first
        self._steps = model.new_zeros(0, len(model))
        self._changes = model.new_zeros(0, len(model))
        self._curvatures = model.new_zeros(0, dtype=float64)
        self._inverse = model.new_zeros(0, 0, dtype=float64)

    def __len__(self) -> int:
        return len(self._rows)

    def pairs(self) -> list[tuple[Tensor, Tensor]]:
        """Copies of each step and change, oldest first."""
        return [(self._steps[row].clone(), self._changes[row].clone()) for row in self._rows]

    def learn(self, step: Tensor, change: Tensor, capacity: int) -> None:
        """Skips a pair without positive curvature, which would make the estimate indefinite."""
        curvature, change_squared = (step @ change).item(), (change @ change).item()
        if not (curvature > 0 and 0 < change_squared < float("inf")):
            return
        row = self._rows.pop(0) if len(self) >= capacity else self._add_row(capacity)
        self._rows.append(row)
        self._steps[row] = step
        self._changes[row] = change
        self._curvatures[row] = curvature
        self.scale = curvature / change_squared
        # Dropping the oldest pair from R drops it from inv(R), and the newest adds one column.
        inverse = self._inverse
        inverse[row] = 0
        inverse[:, row] = 0
        inverse[:, row] = inverse @ (self._steps @ change).double() / -curvature
        inverse[row, row] = 1 / curvature

    def times(self, vector: Tensor) -> Tensor:
        steps, changes, dtype = self._steps, self._changes, vector.dtype
        first = self._inverse @ (steps @ vector).double()
        rest = (vector - first.to(dtype) @ changes) * self.scale
        second = (self._curvatures * first - (changes @ rest).double()) @ self._inverse
        return rest + second.to(dtype) @ steps

    def _add_row(self, capacity: int) -> int:
        if len(self) == len(self._steps):
            # A device compiles anew for each shape, and rows of zeros change no result.
            count = 1 if self._steps.is_cpu else capacity - len(self)
            self._steps = _extended(self._steps, 0, count)
            self._changes = _extended(self._changes, 0, count)
            self._curvatures = _extended(self._curvatures, 0, count)
            self._inverse = _extended(_extended(self._inverse, 0, count), 1, count)
        return len(self)


def _extended(tensor: Tensor, dim: int, count: int) -> Tensor:
    shape = [count if axis == dim else size for axis, size in enumerate(tensor.shape)]
    return cat([tensor, tensor.new_zeros(shape)], dim)
