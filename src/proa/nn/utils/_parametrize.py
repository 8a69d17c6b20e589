"""Puts a property in the place of a parameter or buffer, and takes it away again."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from typing import Any, TypeVar

from proa._C import Tensor
from proa._errors import ShapeError
from proa.autograd import no_grad
from proa.nn._containers import ModuleDict, ModuleList
from proa.nn._module import Module
from proa.nn._parameter import Parameter

M = TypeVar("M", bound=Module)
_cache: ContextVar[dict[Module, Tensor] | None] = ContextVar("parametrized weights", default=None)


class ParametrizationList(ModuleList):
    """The modules that make one weight, in turn, and the tensors that they start from.

    Those are `original`, or `original0`, `original1`, ... if a `right_inverse` gives several.
    """

    def __init__(self, modules: Sequence[Module], original: Tensor, unsafe: bool = False) -> None:
        super().__init__(modules)
        self.unsafe = unsafe
        sources = self._inverted(original)
        self.is_tensor = isinstance(sources, Tensor)
        self.ntensors = 1 if self.is_tensor else len(sources)
        if self.is_tensor:
            # The object stays the same, since optimizers and tied weights refer to it.
            original.data = sources
            _hold(self, "original", original)
        else:
            for name, source in zip(self._names(), sources, strict=True):
                _hold(self, name, _like(original, source))

    def _names(self) -> list[str]:
        return ["original"] if self.is_tensor else [f"original{i}" for i in range(self.ntensors)]

    def _inverted(self, value: Any) -> Any:
        with no_grad():
            for module in reversed(list(self)):
                if hasattr(module, "right_inverse"):
                    with contextlib.suppress(NotImplementedError):
                        value = module.right_inverse(value)
        return value

    def right_inverse(self, value: Tensor) -> None:
        """Sets the originals to what gives `value`."""
        for module in self:
            if not hasattr(module, "right_inverse"):
                raise RuntimeError(f"assigning needs a right_inverse in {type(module).__name__}")
        sources = self._inverted(value)
        for name, new in zip(self._names(), [sources] if self.is_tensor else sources, strict=True):
            getattr(self, name).data = new.detach().clone()

    def forward(self) -> Any:
        first, *rest = self
        weight = first(*[getattr(self, name) for name in self._names()])
        for module in rest:
            weight = module(weight)
        return weight


def register_parametrization(
    module: M, tensor_name: str, parametrization: Module, *, unsafe: bool = False
) -> M:
    """Makes a parameter or buffer read as `parametrization` of what it was.

    Unless `unsafe`, that is tried once, and must keep the shape and dtype.
    """
    op, existing = "register_parametrization", is_parametrized(module, tensor_name)
    parametrization.train(module.training)
    before = getattr(module, tensor_name, None)
    if not isinstance(before, Tensor) or not (existing or module._role_of(tensor_name)):
        raise ValueError(
            f"{op}: {type(module).__name__} has no parameter or buffer {tensor_name!r}"
        )
    expected = (tuple(before.shape), before.dtype)
    chain = None if existing else ParametrizationList([parametrization], before, unsafe)
    if not unsafe:
        after = parametrization(before) if chain is None else chain()
        if (found := (tuple(after.shape), after.dtype)) != expected:
            raise ShapeError(f"{op}: {tensor_name} would go from {expected} to {found}")
    if chain is None:
        module.parametrizations[tensor_name].append(parametrization)
        return module
    delattr(module, tensor_name)
    if not is_parametrized(module):
        module.parametrizations = ModuleDict()
    module.parametrizations[tensor_name] = chain
    _give_properties(module)
    return module


def remove_parametrizations(module: M, tensor_name: str, leave_parametrized: bool = True) -> M:
    """Makes it a plain tensor again, with its present value or else with the original's."""
    op = "remove_parametrizations"
    if not is_parametrized(module, tensor_name):
        raise ValueError(f"{op}: {type(module).__name__}.{tensor_name} is not parametrized")
    chain = module.parametrizations[tensor_name]
    if not chain.is_tensor and not leave_parametrized:
        raise ValueError(f"{op}: {tensor_name} has several originals, so it must keep its value")
    plain = chain.original if chain.is_tensor else _like(chain.original0, chain())
    if chain.is_tensor and leave_parametrized:
        plain.data = chain().detach()
    del module.parametrizations[tensor_name]
    _give_properties(module)
    _hold(module, tensor_name, plain)
    return module


def is_parametrized(module: Module, tensor_name: str | None = None) -> bool:
    """Whether that tensor is, or any."""
    chains = getattr(module, "parametrizations", None)
    return isinstance(chains, ModuleDict) and (tensor_name is None or tensor_name in chains)


def type_before_parametrizations(module: Module) -> type[Module]:
    """The module's class, which a parametrization replaces by a subclass."""
    return vars(type(module)).get("_plain_type", type(module))  # type: ignore[no-any-return]


@contextlib.contextmanager
def cached() -> Iterator[None]:
    """Works out each parametrized weight at most once inside the block."""
    outer = _cache.get()
    token = _cache.set({} if outer is None else outer)
    try:
        yield
    finally:
        _cache.reset(token)


def _like(original: Tensor, value: Tensor) -> Tensor:
    is_parameter = isinstance(original, Parameter)
    return Parameter(value.detach(), original.requires_grad) if is_parameter else value.detach()


def _hold(module: Module, name: str, tensor: Tensor) -> None:
    if isinstance(tensor, Parameter):
        module.register_parameter(name, tensor)
    else:
        module.register_buffer(name, tensor)


def _give_properties(module: Module) -> None:
    """Makes a new class each time, since copies of the module share the one that it has."""
    plain = type_before_parametrizations(module)
    if not module.parametrizations:
        del module.parametrizations
        module.__class__ = plain
        return

    def assign(self: Module, name: str, value: Any) -> None:
        if is_parametrized(self, name):
            self.parametrizations[name].right_inverse(value)
        else:
            plain.__setattr__(self, name, value)

    members: dict[str, Any] = {name: _reader(name) for name in module.parametrizations}
    members.update(_plain_type=plain, __setattr__=assign)
    module.__class__ = type(f"Parametrized{plain.__name__}", (plain,), members)


def _reader(name: str) -> property:
    def read(module: Module) -> Any:
        chain, cache = module.parametrizations[name], _cache.get()
        if cache is None:
            return chain()
        if chain not in cache:
            cache[chain] = chain()
        return cache[chain]

    return property(read)
