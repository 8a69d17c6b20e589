"""Runs one product by hand, and on a tile of the test's choice."""

from unittest import mock

import numpy as np

import proa
from proa import ir, runtime
from proa.backends.opencl import _tiles
from proa.runtime._queue_descriptors import as_value


def workload_for(backend, op, *args, constant=()):
    """`args` are those of the eager op. The operands at the `constant` positions are frozen."""
    info = ir.OPS[op.__name__]
    count = sum(type_.is_input for _, type_ in info.arguments)
    inputs = [
        x if x is None else runtime.ConstTensorHandle(x) if i in constant else backend.to_device(x)
        for i, x in enumerate(
            proa.tensor(x) if isinstance(x, np.ndarray) else x for x in args[:count]
        )
    ]
    inputs += [None] * (count - len(inputs))
    parameters = info.descriptor(*args[count:])
    _, (type_,) = info.infer(*info.bind([x and as_value(x) for x in inputs], parameters))
    # What a kernel fails to store then shows.
    output = backend.to_device(proa.full(type_.shape, 77, dtype=type_.dtype))
    return backend.create_workload(
        runtime.QueueDescriptorWithParameters(inputs, [output], parameters)
    )


def result_of(workload):
    workload.execute()
    return workload.outputs[0].download()


def run_on(backend, constant=()):
    return lambda op, *args: result_of(workload_for(backend, op, *args, constant=constant)).numpy()


def forced(tile, transposed=False, packed=False):
    """Every product takes this tile, and turns or packs its operands if it can."""

    def only(product, device):
        usable = _tiles.DIRECT_TILES[1] if product.lanewise and tile.depth else tile
        *_, method = list(_tiles.methods(product, usable, device))[: 1 + transposed]
        turned = product.transposed if method.transposed else product
        if packed:
            packs_left, packs_right = (not x.are_patches for x in (turned.left, turned.right))
            method = method._replace(packs_left=packs_left, packs_right=packs_right)
        return [method]

    return mock.patch.object(_tiles, "promising_methods", only)
