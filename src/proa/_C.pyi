"""The eager core: csrc/python/module.cc. Everything here but `Tensor` is private."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from proa import _C_ops
from proa._generated.methods import OpMethods
from proa._size import Size
from proa.autograd._recorder import Recorder
from proa.rules.dtypes import DType

# The guard makes mypy check the methods after the functions that they are bound to.
if TYPE_CHECKING:
    from proa.functions._methods import TensorMethods

_T = TypeVar("_T", bound=Tensor)

ops = _C_ops

class DyGradNode:
    def name(self) -> str: ...

class Tensor(OpMethods, TensorMethods):
    requires_grad: bool
    grad: Tensor | None
    data: Tensor
    @property
    def shape(self) -> Size: ...
    @property
    def ndim(self) -> int: ...
    @property
    def dtype(self) -> DType: ...
    @property
    def grad_fn(self) -> DyGradNode | None: ...
    @property
    def is_leaf(self) -> bool: ...
    @property
    def _base(self) -> Tensor | None: ...
    @property
    def _strides(self) -> tuple[int, ...]: ...
    @property
    def _device(self) -> int: ...
    @property
    def _version(self) -> int: ...
    @property
    def _symbol(self) -> Any: ...
    def item(self) -> Any: ...
    def data_ptr(self) -> int: ...
    def __hash__(self) -> int: ...

class Plan:
    """Native steps with their memory plan. `proa.runtime._lowering` writes the arguments."""

    def __new__(
        cls,
        inputs: Sequence[tuple[Sequence[int], DType]],
        results: Sequence[tuple[Sequence[int], DType]],
        fixed: Sequence[Tensor],
        steps: Sequence[tuple[object, str, object]],
        write_backs: Sequence[tuple[int, object]],
        stoppable: int,
        arena_bytes: int,
        scratch_bytes: int,
        threads: int,
        brief: bool,
        blame: Callable[[int, str], str],
        /,
    ) -> Plan: ...
    def run(self, inputs: Sequence[Tensor], /) -> list[Tensor] | None:
        """The results, or None where the inputs do not fit the plan."""

MISSING: Any
"""What a guard reads from an empty place."""

class Shortcut:
    """Guards and what to run if they hold, for the grad mode and defaults that it is made under.

    `slots` picks the tensors among the guards' values. Then `finish(values, tensors)` runs, or
    else `network` does, on the tensors at `inputs`, to give its outputs at `returned`.
    """

    def __new__(
        cls,
        guards: tuple[tuple[int, tuple[int, ...], object, int, object], ...],
        slots: Sequence[int],
        written: bytes | None,
        signature: bytes,
        finish: Callable[[list[Any], list[Any]], Any],
        network: object,
        inputs: Sequence[int],
        returned: int | tuple[int, ...],
        /,
    ) -> Shortcut: ...
    def check(self, args: tuple[Any, ...], kwargs: dict[str, Any], /) -> int:
        """How many guards hold before the first that does not."""

class Dispatcher:
    """A call takes the first shortcut that fits, or else goes to `self._miss(args, kwargs)`."""

    _shortcuts: tuple[Shortcut, ...]
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any: ...

def is_grad_enabled() -> bool: ...
def set_grad_enabled(mode: bool, /) -> bool:
    """Gives the mode from before."""

def grad(
    outputs: Sequence[Tensor],
    seeds: Sequence[Tensor],
    inputs: Sequence[Tensor],
    retain_graph: bool,
    create_graph: bool,
    /,
) -> tuple[Tensor | None, ...]: ...
def backward(
    outputs: Sequence[Tensor],
    seeds: Sequence[Tensor],
    inputs: Sequence[Tensor],
    retain_graph: bool,
    create_graph: bool,
    /,
) -> None: ...
def depends_on(output: Tensor, input: Tensor, /) -> bool: ...
def has_history_beyond(tensors: Sequence[Tensor], leaves: Sequence[Tensor], /) -> bool: ...
def attach_node(
    name: str,
    callee: object,
    inputs: Sequence[Tensor],
    saved: Sequence[Tensor],
    outputs: Sequence[Tensor],
    /,
) -> DyGradNode: ...
def save_in_node(node: DyGradNode, tensors: Sequence[Tensor], /) -> None: ...
def hooks_of(tensor: Tensor, /) -> tuple[Any, int]:
    """The hooks of a leaf or of the tensor's node, or None, and which output the tensor is."""

def set_hooks(tensor: Tensor, hooks: object, /) -> None: ...
def retain_grad(tensor: Tensor, /) -> None: ...
def retains_grad(tensor: Tensor, /) -> bool: ...
def queue_callback(callback: Callable[[], object], /) -> bool:
    """False if no backward pass is running on this thread."""

def backward_targets() -> Sequence[Tensor]:
    """The tensors whose gradients this thread's innermost backward pass computes."""

def exchange_packer(packer: Callable[[Tensor], Callable[[], Tensor]] | None, /) -> Any: ...
def anomaly_detector() -> Any: ...
def exchange_anomaly_detector(detector: object, /) -> Any: ...
def exchange_recorder(recorder: Recorder | None, /) -> Recorder | None: ...
def recorder_for(argument: object, /) -> Recorder | None:
    """The active recorder, or else that of a symbolic tensor, alone or in a list."""

def signature(tensors: Sequence[Tensor | None], written: bytes | None, /) -> bytes: ...
def symbolic_tensor(symbol: Any, ndim: int, dtype: DType, device: int, /) -> Tensor:
    """`symbol` has the attributes `shape` and `recorder`. A chosen device goes before `device`."""

def add_device(name: str, programs: Any, /) -> int:
    """Its number. `programs` is its `proa.lazy._programs.DevicePrograms`."""

def chosen_device() -> int | None: ...
def choose_device(device: int | None, /) -> int | None:
    """Gives the one from before. `proa._placement` tells what it is for."""

def default_device() -> int: ...
def exchange_thread_default_device(device: int | None, /) -> int | None: ...
def set_process_default_device(device: int, /) -> None: ...
def device_among(arguments: tuple[Any, ...], /) -> int:
    """That of the tensors, also in lists, and not the host's if there is another.

    Without tensors it is the chosen device, or else the default.
    """

def to(tensor: Tensor, device: int, /) -> Tensor:
    """Never recorded."""

def run_on_device(
    execute: Callable[[list[Any]], list[Any]],
    device: int,
    inputs: Sequence[object],
    written: Sequence[int],
    /,
) -> list[Tensor]:
    """`execute` gets a handle for each of the device's tensors, and gives new handles."""

def exchange_lazy_programs(programs: Any, /) -> Any:
    """This thread's kernels wait while it has a `proa.lazy._programs.Programs`."""

def lazy_sync() -> None: ...
def end_lazy_step() -> None:
    """Runs the work that this thread has left waiting."""

def set_library_folder(folder: str, /) -> None:
    """A late error names the nearest line outside it."""

def is_pending(tensor: Tensor, /) -> bool:
    """Whether a kernel that gives its elements still waits."""

def exported(tensor: Tensor, /) -> Tensor:
    """An alias, to be kept for as long as another library has the memory."""

def adopt(tensor: Tensor, /) -> None:
    """Promises that no other library still reaches the memory that `from_dlpack` just gave."""

def with_values(tensor: Tensor, purpose: str, /) -> Tensor: ...
def empty(size: Sequence[int], dtype: DType, /) -> Tensor:
    """On the host, and never recorded."""

def as_subclass(cls: type[_T], data: Tensor, /) -> _T:
    """A leaf on the same memory. Never recorded."""

def to_dlpack(tensor: Tensor, versioned: bool, /) -> Any: ...
def from_dlpack(capsule: Any, /) -> Tensor: ...
def overlaps_itself(tensor: Tensor, /) -> bool: ...
def wrap_dim(dim: int, ndim: int, /) -> int:
    """The rules' helper of this name, as is the next."""

def wrap_dims(dims: int | Sequence[int], ndim: int, /) -> tuple[int, ...]: ...
def get_default_dtype() -> DType: ...
def set_default_dtype(dtype: DType, /) -> None: ...
def get_num_threads() -> int: ...
def load_blas() -> None: ...
def set_num_threads(count: int, /) -> None: ...
def suggest_num_threads(count: int, /) -> None:
    """As `set_num_threads`, unless the user has chosen a count."""

def start_trace() -> bool: ...
def stop_trace() -> list[tuple[Any, int, int, int, int]]: ...
def trace_time() -> int: ...
def memory_stats() -> tuple[int, int]:
    """The allocator's bytes in use, and cached."""
