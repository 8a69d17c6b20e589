"""Limited-memory BFGS."""

from __future__ import annotations

import functools
import math
from typing import Any

from proa import _C_ops as ops
from proa._C import Tensor
from proa.autograd import _recorder, enable_grad, no_grad
from proa.functions import zeros_like
from proa.optim._consensus import Consensus
from proa.optim._inverse_hessian import InverseHessian
from proa.optim._line_search import Trial, strong_wolfe
from proa.optim._optimizer import Closure, Group, Optimizer, Params, State
from proa.rules.dtypes import compute_dtype


class _Objective:
    """The closure, as a function of one vector that holds all the parameters."""

    def __init__(self, params: list[Tensor], closure: Closure) -> None:
        self.params = params
        self.closure = closure
        self.evaluations = 0
        self.consensus = Consensus()
        self._staged = _flattened(params)
        parts = self._staged.split([param.numel() for param in params])
        self._parts = [part.reshape(param.shape) for param, part in zip(params, parts, strict=True)]

    def position(self) -> Tensor:
        return _flattened(self.params)

    def move_to(self, position: Tensor) -> None:
        self._staged.copy_(position)
        for param, part in zip(self.params, self._parts, strict=True):
            param.copy_(part)

    def evaluate(self) -> tuple[Any, Tensor]:
        with enable_grad():
            loss = self.closure()
        if loss is None:
            raise TypeError("LBFGS: the closure must return the loss, but returned None")
        self.evaluations += 1
        grads = [zeros_like(param) if param.grad is None else param.grad for param in self.params]
        gradient = _flattened(grads)
        return self.consensus.loss(loss, gradient), gradient

    def slope(self, gradient: Tensor, direction: Tensor) -> float:
        return float(self.consensus.of(gradient @ direction))

    def trial(self, origin: Tensor, direction: Tensor, length: float) -> Trial:
        self.move_to(origin + direction * length)
        loss, gradient = self.evaluate()
        return Trial(length, float(loss), self.slope(gradient, direction), gradient)


class LBFGS(Optimizer):
    """A quasi-Newton method for smooth losses that are the same on every evaluation.

    One `step` runs until it has made `max_iter` iterations or `max_eval` evaluations (by default
    a quarter more; a line search that has begun is finished). It ends sooner once no gradient
    element passes `tolerance_grad`, or the loss or the parameters change by less than
    `tolerance_change`. `line_search_fn` is "strong_wolfe", or None for steps of length `lr`.

    The search branches on the loss, so `step` cannot be compiled; its closure can. Where the
    closure communicates, the loss is the mean of the ranks', and they all take the same steps.
    """

    def __init__(
        self,
        params: Params,
        lr: float = 1,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: str | None = None,
    ) -> None:
        defaults = {
            "lr": lr,
            "max_iter": max_iter,
            "max_eval": max_iter * 5 // 4 if max_eval is None else max_eval,
            "tolerance_grad": tolerance_grad,
            "tolerance_change": tolerance_change,
            "history_size": history_size,
            "line_search_fn": line_search_fn,
        }
        super().__init__(params, defaults)

    def add_param_group(self, param_group: Group) -> None:
        if self.param_groups:
            raise ValueError("LBFGS: all parameters must be in one group")
        super().add_param_group(param_group)

    def _check_settings(self, group: Group) -> None:
        self._check_not_negative(group, "lr", "max_iter", "max_eval")
        if group["history_size"] < 1:
            raise ValueError(f"LBFGS: history_size must be positive, not {group['history_size']}")
        if group["line_search_fn"] not in (None, "strong_wolfe"):
            raise ValueError(
                "LBFGS: line_search_fn must be 'strong_wolfe' or None, "
                f"but is {group['line_search_fn']!r}"
            )

    @no_grad()
    def step(self, closure: Closure) -> Any:  # type: ignore[override]
        """Returns the loss from before the step.

        `closure` clears the gradients, computes the loss, calls `backward` and returns the loss.
        """
        if _recorder.active():
            raise RuntimeError(
                "LBFGS.step cannot be compiled, since it branches on the loss; "
                "compile the closure instead: optimizer.step(proa.compile(closure))"
            )
        (group,) = self.param_groups
        self._check_settings(group)
        state = self.state[group["params"][0]]
        state.setdefault("func_evals", 0)
        state.setdefault("n_iter", 0)
        objective = _Objective(group["params"], closure)
        loss, gradient = objective.evaluate()
        _minimize(objective, float(loss), gradient, group, state)
        state["func_evals"] += objective.evaluations
        _recorder.end_step()
        return loss

    def state_dict(self) -> dict[str, Any]:
        saved = super().state_dict()
        for state in saved["state"].values():
            if (estimate := state.pop("inverse_hessian", None)) is not None:
                pairs = estimate.pairs()
                state["old_stps"] = [step for step, _ in pairs]
                state["old_dirs"] = [change for _, change in pairs]
                state["ro"] = [1 / (step @ change) for step, change in pairs]
                state["H_diag"] = estimate.scale
        return saved

    def _restored(self, param: Tensor, saved: State) -> State:
        state: State = {key: saved[key] for key in ("func_evals", "n_iter") if key in saved}
        if saved.get("prev_flat_grad") is None:
            return state
        with no_grad():
            position = _flattened(self._all_parameters())
        if saved["d"].shape != position.shape:
            raise ValueError(
                f"LBFGS.load_state_dict: the state is for {saved['d'].numel()} numbers, "
                f"but the parameters hold {position.numel()}"
            )
        estimate = InverseHessian(position)
        for step, change in zip(saved["old_stps"], saved["old_dirs"], strict=True):
            estimate.learn(step.to(position), change.to(position), len(saved["old_stps"]))
        return state | {
            "inverse_hessian": estimate,
            "d": saved["d"].to(position).clone(),
            "t": float(saved["t"]),
            "prev_flat_grad": saved["prev_flat_grad"].to(position).clone(),
            "prev_loss": saved["prev_loss"],
        }


def _minimize(
    objective: _Objective, loss: float, gradient: Tensor, group: Group, state: State
) -> None:
    tolerance = group["tolerance_change"]
    searches = group["line_search_fn"] is not None
    for remaining in reversed(range(group["max_iter"])):
        steepness = _largest(gradient)
        if steepness <= group["tolerance_grad"] or not math.isfinite(loss + steepness):
            return
        state["n_iter"] += 1
        length = float(group["lr"])
        if "d" not in state:
            # Nothing is known yet of the loss's scale.
            length *= min(1.0, 1 / objective.consensus.of(gradient.abs().sum()).item())
        estimate = _updated_estimate(gradient, group["history_size"], state)
        direction = objective.consensus.of(-estimate.times(gradient))
        start = Trial(0.0, loss, objective.slope(gradient, direction), gradient)
        state.update(d=direction, t=0.0, prev_flat_grad=gradient, prev_loss=loss)
        if not start.slope < -tolerance:
            return

        origin, reach = objective.position(), _largest(direction)
        evaluate = functools.partial(objective.trial, origin, direction)
        if searches:
            end = strong_wolfe(evaluate, start, length, tolerance / reach)
            objective.move_to(origin + direction * end.length)
        elif remaining:
            end = evaluate(length)
        else:  # the next step begins with this evaluation anyway
            objective.move_to(origin + direction * length)
            state["t"] = length
            return
        state["t"] = end.length

        if end is start and len(estimate):
            # The history misleads, and would do so again: go on from the steepest descent.
            for key in ("inverse_hessian", "d", "t", "prev_flat_grad"):
                del state[key]
        elif end.length * reach <= tolerance or abs(end.loss - loss) < tolerance:
            return
        if objective.evaluations >= group["max_eval"]:
            return
        loss, gradient = end.loss, end.gradient


def _updated_estimate(gradient: Tensor, capacity: int, state: State) -> InverseHessian:
    """The estimate, once it has learnt from the move that led to `gradient`."""
    estimate: InverseHessian | None = state.get("inverse_hessian")
    if estimate is None or len(estimate) > capacity:
        estimate = state["inverse_hessian"] = InverseHessian(gradient)
    if "d" in state:
        estimate.learn(state["d"] * state["t"], gradient - state["prev_flat_grad"], capacity)
    return estimate


def _flattened(tensors: list[Tensor]) -> Tensor:
    flat = ops.cat([tensor.reshape(-1) for tensor in tensors], 0)
    return flat.to(compute_dtype(flat.dtype))


def _largest(vector: Tensor) -> float:
    return float(vector.abs().amax()) if vector.numel() else 0.0
