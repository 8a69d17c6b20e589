"""Which device a file's tensors go to: `map_location`."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from proa._C import Tensor
from proa._placement import HOST, moved
from proa.functions._devices import CPU, Device, device, number_of

MapLocation = Device | Mapping[str, Device] | Callable[[Tensor, str], Tensor | None]


def device_or_cpu(name: object) -> device:
    """A device that a file names, as among a script's settings. One that is not here is the CPU."""
    try:
        return device(str(name))
    except RuntimeError:
        return CPU


class Placer:
    """It is called while a file is parsed, where any error would pass for damage to the file.

    So it keeps the first one for `finish`.
    """

    def __init__(self, map_location: MapLocation) -> None:
        self._choose = map_location if callable(map_location) else None
        self._all: int | None = None
        self._named: dict[str, int] = {}
        if isinstance(map_location, Mapping):
            self._named = {x: number_of(to) for x, to in map_location.items() if to is not None}
        elif map_location is not None and not self._choose:
            self._all = number_of(map_location)
        self._error: Exception | None = None

    def __call__(self, block: Tensor, location: str, restores: bool = False) -> Tensor:
        """`location` is where it was saved from. It goes back there only if that `restores`."""
        try:
            if self._error is None:
                return self._placed(block, location, restores)
        except Exception as error:
            self._error = error
        return block

    def finish(self) -> None:
        if self._error:
            raise self._error

    def _placed(self, block: Tensor, location: str, restores: bool) -> Tensor:
        if self._choose and (placed := self._choose(block, location)) is not None:
            fits = isinstance(placed, Tensor) and placed._device != HOST and placed.is_contiguous()
            if placed is block or (
                fits and (placed.shape, placed.dtype) == (block.shape, block.dtype)
            ):
                return placed
            raise ValueError(
                "load: map_location must return the storage it is given, a copy of it on a device,"
                " or None"
            )
        number = self._named.get(location, self._all)
        if number is None and restores:
            try:
                number = number_of(location)
            except RuntimeError as error:
                raise RuntimeError(
                    f"load: the file's tensors were on {location!r:.40}, which cannot be used"
                    f' ({error}); pass map_location="cpu"'
                ) from None
        return moved(block, number or HOST)
