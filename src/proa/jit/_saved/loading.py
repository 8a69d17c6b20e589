"""Reads a `.proa` file, as a module to train or as a network to deploy."""

from __future__ import annotations

from collections.abc import Sequence

from proa import ir
from proa._C import Tensor
from proa._capture.boundary import Backends
from proa.functions import default_generator
from proa.jit._nests import output_names_of
from proa.jit._saved.archive import CONSTANT, PROGRAM_KEY, Archive
from proa.jit._saved.module import SavedModule, member
from proa.runtime import Backend, Network
from proa.runtime._network import resolve_backends
from proa.serialization import ForeignFileError, _schema
from proa.serialization._container import Reader, is_container
from proa.serialization._decode import check_format, contents_of
from proa.serialization._errors import parsing
from proa.serialization._files import File
from proa.serialization._opening import opened, unrecognised
from proa.serialization._placing import MapLocation, Placer
from proa.serialization._torch_reader import ZIP_MAGIC
from proa.transforms import expand_gradients


def load(
    f: File, map_location: MapLocation = None, *, backends: Backends = ("jit", "cpu")
) -> SavedModule:
    """The module in a file that `jit.save` wrote. It can be called, trained and saved again.

    None of the file runs as code, and its program is checked in full before it is given back.
    It is on the CPU, unless `map_location` says otherwise.
    """
    place, chosen = Placer(map_location), resolve_backends(backends)
    with opened(f) as (stream, size, start):
        if not is_container(start):
            is_zip = start.startswith(ZIP_MAGIC)
            kind = "a zip, such as TorchScript or a PyTorch checkpoint" if is_zip else "unknown"
            raise unrecognised(start, _schema.PROGRAM, kind)
        reader = Reader(stream, size)
        if _schema.KIND_KEY not in reader.metadata:
            raise ForeignFileError("the file is not a program: it has only tensors; use proa.load")
        check_format(reader.metadata, _schema.PROGRAM)
        entries = reader.tensors()
        devices = [place(block, "cpu").device for block in entries.values()]
        place.finish()
        with parsing("its program"):
            tensors = contents_of(reader.metadata, entries)
            if not all(isinstance(tensor, Tensor) for tensor in tensors.values()):
                raise TypeError("a weight is no tensor")
            constants = {name: x for name, x in tensors.items() if name.startswith(CONSTANT)}
            archive = Archive(reader.metadata[PROGRAM_KEY], constants, chosen)
            archive.check_fit({name: tensors[name] for name in archive.members})
            module = SavedModule(archive, tensors)
    return module.to(devices[0]) if devices else module


def load_network(f: File, backends: Sequence[Backend]) -> Network:
    """The weights are constants. What a run changes is an input that need not be fed."""
    module = load(f, backends=backends)
    routine = module._archive.routine(module.training)
    program = expand_gradients(routine.program)
    for value, name in routine.state.items():
        tensor = default_generator._state if name is None else member(module, name).detach()
        if name is None or value.weak or value in program.write_backs:
            program.defaults[value] = lambda tensor=tensor: tensor  # type: ignore[misc]
        else:
            program.inputs.remove(value)
            program.constants[value] = tensor
    with ir.Builder(program):
        program.outputs = [ir.ops.clone(value) for value in program.outputs]
    for value, name in zip(program.outputs, output_names_of(routine.result), strict=True):
        value.name = name
    return Network(program, backends)
