"""What all optimizers share: groups of parameters, and the state kept for each."""

from __future__ import annotations

import copy
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from proa._C import Tensor
from proa.autograd import _recorder
from proa.nn._module import clear_gradients

Group = dict[str, Any]
State = dict[str, Any]
Params = Iterable[Tensor] | Iterable[Group] | Iterable[tuple[str, Tensor]]
Closure = Callable[[], Any]


class Optimizer:
    """The base class. A subclass passes its settings as `defaults`, and defines `step`.

    `params` holds tensors, (name, tensor) pairs, or dicts that give a group of them under
    "params" together with settings of its own.
    """

    def __init__(self, params: Params, defaults: dict[str, Any]) -> None:
        self.defaults = defaults
        self.state: defaultdict[Tensor, State] = defaultdict(dict)
        self.param_groups: list[Group] = []
        name = type(self).__name__
        if isinstance(params, Tensor) or not isinstance(params, Iterable):
            raise TypeError(
                f"{name}: params must be an iterable of tensors or dicts, such as "
                f"model.parameters(), not a {type(params).__name__}"
            )
        groups: list[Any] = self._ordered(params)
        if not groups:
            raise ValueError(f"{name}: there is no parameter to optimize")
        for group in groups if isinstance(groups[0], dict) else [{"params": groups}]:
            self.add_param_group(group)

    def step(self, closure: Any = None) -> Any:
        """Updates the parameters. A closure computes the loss and its gradients, and returns it."""
        raise NotImplementedError(f"{type(self).__name__} does not define step()")

    def zero_grad(self, set_to_none: bool = True) -> None:
        clear_gradients(_recorder.constant(self._all_parameters), set_to_none)

    def add_param_group(self, param_group: Group) -> None:
        """Settings that the group leaves out are taken from `defaults`."""
        name = type(self).__name__
        if not isinstance(param_group, dict) or "params" not in param_group:
            raise TypeError(f"{name}: a group must be a dict with the key 'params'")
        given = param_group["params"]
        params: list[Any] = [given] if isinstance(given, Tensor) else self._ordered(given)
        names = None
        if params and all(isinstance(item, tuple) for item in params):
            names, params = [item[0] for item in params], [item[1] for item in params]
        known = set(self._all_parameters())
        for param in params:
            if not isinstance(param, Tensor):
                raise TypeError(f"{name}: a parameter must be a Tensor, not {type(param).__name__}")
            which = f"{name}: the parameter of shape {tuple(param.shape)}"
            if not param.is_leaf:
                raise ValueError(f"{which} is not a leaf, so it gets no gradient")
            if param in known:
                raise ValueError(f"{which} is listed more than once")
            known.add(param)
        self._check_settings({**self.defaults, **param_group})
        param_group["params"] = params
        if names:
            param_group["param_names"] = names
        for key, default in self.defaults.items():
            param_group.setdefault(key, default)
        self.param_groups.append(param_group)

    def state_dict(self) -> dict[str, Any]:
        """The groups and the state, with parameters replaced by their numbers.

        The tensors are the optimizer's own, which later steps change.
        """
        numbers = {param: number for number, param in enumerate(self._all_parameters())}
        return {
            "state": {numbers.get(key, key): copy.copy(state) for key, state in self.state.items()},
            "param_groups": [
                {**group, "params": [numbers[param] for param in group["params"]]}
                for group in self.param_groups
            ],
        }

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Takes a copy of what `state_dict` gave. If it does not fit, nothing is changed."""
        where = f"{type(self).__name__}.load_state_dict"
        if not isinstance(state_dict, Mapping) or {"state", "param_groups"} - set(state_dict):
            raise ValueError(f"{where}: expected a dict with the keys 'state' and 'param_groups'")
        saved_groups = state_dict["param_groups"]
        saved_sizes = [len(group["params"]) for group in saved_groups]
        sizes = [len(group["params"]) for group in self.param_groups]
        if saved_sizes != sizes:
            raise ValueError(
                f"{where}: the state has groups of {saved_sizes} parameters, "
                f"but the optimizer of {sizes}"
            )
        groups = [
            {**group, **copy.deepcopy(saved), "params": group["params"]}
            for group, saved in zip(self.param_groups, saved_groups, strict=True)
        ]
        for group in groups:
            self._check_settings(group)
        numbers = [number for group in saved_groups for number in group["params"]]
        params = dict(zip(numbers, self._all_parameters(), strict=True))
        state: defaultdict[Any, State] = defaultdict(dict)
        for key, saved in state_dict["state"].items():
            if key in params:
                state[params[key]] = self._restored(params[key], saved)
            else:
                state[key] = copy.deepcopy(saved)
        self.param_groups, self.state = groups, state

    def __repr__(self) -> str:
        lines = [f"{type(self).__name__} ("]
        for number, group in enumerate(self.param_groups):
            lines.append(f"Parameter Group {number}")
            lines += [f"    {key}: {group[key]}" for key in sorted(group) if key != "params"]
        return "\n".join([*lines, ")"])

    def _check_settings(self, group: Group) -> None:
        """Raises if a new or loaded group has a setting that makes no sense."""

    def _check_not_negative(self, group: Group, *keys: str) -> None:
        for key in keys:
            if not group[key] >= 0:
                raise ValueError(
                    f"{type(self).__name__}: {key} must not be negative, but is {group[key]}"
                )

    def _restored(self, param: Tensor, saved: State) -> State:
        """A copy of one parameter's saved state, in its precision and on its device."""
        state = copy.deepcopy(saved)
        for key, value in state.items():
            if isinstance(value, Tensor):
                keeps_dtype = key == "step" or not value.dtype.is_floating_point
                state[key] = value.to(param.device, value.dtype if keeps_dtype else param.dtype)
        return state

    def _all_parameters(self) -> list[Tensor]:
        return [param for group in self.param_groups for param in group["params"]]

    def _ordered(self, params: Iterable[Any]) -> list[Any]:
        if isinstance(params, set | frozenset):
            raise TypeError(f"{type(self).__name__}: a set has no fixed order; pass a list")
        return list(params)
