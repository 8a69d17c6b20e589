"""The base class of layers and models."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar

import proa
from proa._C import Tensor
from proa.functions import empty
from proa.functions._calls import alias
from proa.functions._casts import converted_to, destination
from proa.nn._parameter import Parameter
from proa.nn._state_dict import StatefulModule, present
from proa.rules import dtypes
from proa.rules.dtypes import DType

T = TypeVar("T")
Role = Literal["parameter", "buffer", "transient buffer", "module"]
_BUFFERS: tuple[Role, ...] = ("buffer", "transient buffer")


class _Members(dict[str, Any]):
    """A module's members in some roles. A change is made in the module too, with no checks."""

    def __init__(self, module: Module, *roles: Role) -> None:
        super().__init__(module._own(*roles))
        self._module, self._role = module, roles[0]

    def __setitem__(self, name: str, value: Any) -> None:
        role = self._module._members[name][0] if name in self else self._role
        self._module._seat(name, value, role)
        super().__setitem__(name, value)

    def __delitem__(self, name: str) -> None:
        super().__delitem__(name)
        delattr(self._module, name)

    def pop(self, name: str, /, *default: Any) -> Any:
        if name in self:
            delattr(self._module, name)
        return super().pop(name, *default)

    if not TYPE_CHECKING:
        # A dict's own would bypass the methods above.
        clear, popitem = MutableMapping.clear, MutableMapping.popitem
        setdefault, update = MutableMapping.setdefault, MutableMapping.update


class Module(StatefulModule):
    """A computation with state. Subclasses assign their parts in `__init__` and define `forward`.

    Parameters, buffers and child modules are ordinary attributes, so reading one costs nothing
    extra. `_members` lists them again, with their roles, in the order of registration.
    """

    _members: dict[str, tuple[Role, Any]]
    training: bool

    def __init__(self) -> None:
        vars(self).update(_members={}, _hooks=None, training=True)

    def _missing_forward(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} does not define forward()")

    forward: Callable[..., Any] = _missing_forward

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if self._hooks is None:
            return self.forward(*args, **kwargs)
        return self._call_with_hooks(args, kwargs)

    def compile(self, **options: Any) -> None:
        """From now on, `forward` runs as `proa.compile` with these options would run it."""
        self.forward = proa.compile(self.forward, **options)

    # Registration

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        self._register(name, param, "parameter")

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Adds state that is not trained. Only a persistent buffer is in `state_dict`."""
        self._register(name, tensor, "buffer" if persistent else "transient buffer")

    def add_module(self, name: str, module: Module | None) -> None:
        self._register(name, module, "module")

    register_module = add_module

    def _role_of(self, name: str) -> Role | None:
        return self._members[name][0] if name in vars(self).get("_members", ()) else None

    def _register(self, name: str, value: object, role: Role) -> None:
        if not isinstance(name, str):
            raise TypeError(f"a {role}'s name must be a string, not {type(name).__name__}")
        if not name or "." in name:
            raise KeyError(f"a {role}'s name must not be empty or contain a dot, but is {name!r}")
        before = self._role_of(name)
        if hasattr(self, name) and before not in (_BUFFERS if role in _BUFFERS else (role,)):
            raise KeyError(f"{type(self).__name__} already has an attribute {name!r}")
        self._assign(name, value, role)

    def _assign(self, name: str, value: object, role: Role) -> None:
        where = f"{type(self).__name__}.{name}"
        if "_members" not in vars(self):
            raise AttributeError(f"call super().__init__() before assigning the {role} {where}")
        expected = {"parameter": Parameter, "module": Module}.get(role, Tensor)
        if value is not None and not isinstance(value, expected):
            raise TypeError(
                f"the {role} {where} must be a {expected.__name__} or None, "
                f"not {type(value).__name__}"
            )
        self._seat(name, value, role)

    def _seat(self, name: str, value: object, role: Role) -> None:
        vars(self)[name] = value
        self._members[name] = (role, value)

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, Parameter):
            self._assign(name, value, "parameter")
        elif isinstance(value, Module):
            self._assign(name, value, "module")
        elif role := self._role_of(name):
            self._assign(name, value, role)
        else:
            super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        super().__delattr__(name)
        self._members.pop(name, None)

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A shallow copy has attributes of its own, so it needs a list of its own.
        vars(self).update(state, _members=dict(state["_members"]))

    # Traversal

    def _own(self, *roles: Role) -> dict[str, Any]:
        return {name: value for name, (role, value) in self._members.items() if role in roles}

    # PyTorch code often reads and writes these three, private as they are.

    @property
    def _parameters(self) -> Mapping[str, Parameter | None]:
        return _Members(self, "parameter")

    @property
    def _buffers(self) -> Mapping[str, Tensor | None]:
        return _Members(self, *_BUFFERS)

    @property
    def _modules(self) -> Mapping[str, Module | None]:
        return _Members(self, "module")

    def named_children(self) -> Iterator[tuple[str, Module]]:
        return _distinct(present(self._own("module")))

    def children(self) -> Iterator[Module]:
        return (child for _, child in self.named_children())

    def named_modules(
        self, memo: set[Module] | None = None, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Module]]:
        """This module and all below it, parents first, each with its dotted path."""
        memo = set() if memo is None else memo
        if self in memo:
            return
        if remove_duplicate:
            memo.add(self)
        yield prefix, self
        for name, child in present(self._own("module")):
            yield from child.named_modules(memo, _join(prefix, name), remove_duplicate)

    def modules(self) -> Iterator[Module]:
        return (module for _, module in self.named_modules())

    def _named_tensors(
        self, roles: tuple[Role, ...], prefix: str, recurse: bool, remove_duplicate: bool
    ) -> Iterator[tuple[str, Any]]:
        owners = self.named_modules(None, prefix, remove_duplicate) if recurse else [(prefix, self)]
        named = (
            (_join(path, name), tensor)
            for path, owner in owners
            for name, tensor in present(owner._own(*roles))
        )
        return _distinct(named) if remove_duplicate else named

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        return self._named_tensors(("parameter",), prefix, recurse, remove_duplicate)

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        """Each parameter once, even where weights are tied."""
        return (parameter for _, parameter in self.named_parameters(recurse=recurse))

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        return self._named_tensors(_BUFFERS, prefix, recurse, remove_duplicate)

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))

    def get_submodule(self, target: str) -> Module:
        module = self
        for name in target.split(".") if target else ():
            module = module._own("module").get(name)  # type: ignore[assignment]
            if module is None:
                raise AttributeError(f"{type(self).__name__} has no submodule {target!r}")
        return module

    def set_submodule(self, target: str, module: Module, strict: bool = False) -> None:
        """Puts `module` at a dotted path. With `strict`, one must be there already."""
        if strict:
            self.get_submodule(target)
        path, _, name = target.rpartition(".")
        self.get_submodule(path).add_module(name, module)

    def get_parameter(self, target: str) -> Parameter:
        parameter: Parameter = self._find(target, "parameter")
        return parameter

    def get_buffer(self, target: str) -> Tensor:
        buffer: Tensor = self._find(target, *_BUFFERS)
        return buffer

    def _find(self, target: str, *roles: Role) -> Any:
        path, _, name = target.rpartition(".")
        if name not in (members := self.get_submodule(path)._own(*roles)):
            raise AttributeError(f"{type(self).__name__} has no {roles[0]} {target!r}")
        return members[name]

    def apply(self, fn: Callable[[Module], object]) -> Self:
        """Calls `fn` on every module, children first."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    # Modes and gradients

    def train(self, mode: bool = True) -> Self:
        if not isinstance(mode, bool):
            raise ValueError(f"train: mode must be True or False, but is {mode!r}")
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        for parameter in self.parameters():
            parameter.requires_grad = requires_grad
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        clear_gradients(self.parameters(), set_to_none)

    # Printing

    def _get_name(self) -> str:
        return type(self).__name__

    def extra_repr(self) -> str:
        """The settings that `repr` shows between the parentheses."""
        return ""

    def __repr__(self) -> str:
        lines = self.extra_repr().splitlines()
        children = self._own("module")
        if not children and len(lines) <= 1:
            return f"{self._get_name()}({''.join(lines)})"
        for name, child in children.items():
            lines += f"({name}): {child!r}".splitlines()
        return "\n  ".join([f"{self._get_name()}(", *lines]) + "\n)"

    # Conversion

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """Moves the parameters and buffers in place, and converts the floating-point ones.

        The arguments are those of `Tensor.to`.
        """
        number, dtype = _destination(*args, **kwargs)
        if dtype is not None and not dtype.is_floating_point:
            raise TypeError(f"Module.to: dtype must be a floating-point type, but is {dtype}")

        def converted(tensor: Tensor) -> Tensor:
            return converted_to(tensor, number, dtype if tensor.dtype.is_floating_point else None)

        for module in self.modules():
            for name, buffer in present(module._own(*_BUFFERS)):
                if (new := converted(buffer)) is not buffer:
                    setattr(module, name, new)
        for parameter in self.parameters():
            if (new := converted(old := parameter.detach())) is not old:
                # The object stays the same, since optimizers and tied weights refer to it.
                parameter.data = new
                if parameter.grad is not None:
                    parameter.grad = converted(parameter.grad.detach())
        return self

    def cpu(self) -> Self:
        return self.to("cpu")

    def cuda(self, device: Any = None) -> Self:
        return self.to("cuda" if device is None else device)

    def type(self, dst_type: Any) -> Self:
        """As `to`, for what `Tensor.type` takes. Integer buffers are converted too."""
        dtype = empty(0).type(dst_type).dtype
        self.to(dtype)
        for module in self.modules():
            for name, buffer in present(module._own(*_BUFFERS)):
                setattr(module, name, buffer.to(dtype))
        return self

    def half(self) -> Self:
        return self.to(dtypes.float16)

    def bfloat16(self) -> Self:
        return self.to(dtypes.bfloat16)

    def float(self) -> Self:
        return self.to(dtypes.float32)

    def double(self) -> Self:
        return self.to(dtypes.float64)


def _to(
    *targets: Any, device: Any = None, dtype: DType | None = None, non_blocking: bool = False
) -> tuple[int | None, DType | None]:
    return destination(targets, device, dtype)[:2]


_destination = alias("to", _to)


def clear_gradients(tensors: Iterable[Tensor], set_to_none: bool) -> None:
    for tensor in tensors:
        if set_to_none:
            tensor.grad = None
        elif (grad := tensor.grad) is not None:
            if grad.requires_grad:
                grad = tensor.grad = grad.detach()
            grad.zero_()


def _join(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


def _distinct(named: Iterable[tuple[str, T]]) -> Iterator[tuple[str, T]]:
    seen: dict[int, T] = {}
    for name, member in named:
        if id(member) not in seen:
            seen[id(member)] = member
            yield name, member
