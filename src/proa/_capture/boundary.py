"""A program as one node of the eager graph.

The node saves only the program's inputs. Its backward is a VJP program, compiled on demand, that
recomputes what it needs and is itself such a node, so every order follows.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

from proa import _C, _C_ops, runtime
from proa._C import Tensor
from proa._cached import cached_property
from proa._capture.devices import DeviceNetwork
from proa._capture.gradients import freed_graph_error
from proa._placement import HOST, devices, moved
from proa.ir import Block, Builder, Program, Value, live_ops
from proa.runtime._network import load_as_written
from proa.transforms import Rehearsal, arrivals, vjp_program

Backends = Sequence[str | runtime.Backend]
_Positions = tuple[int, ...]


class DifferentiableProgram:
    def __init__(
        self, program: Program, backends: Backends, name: str, origins: _Positions
    ) -> None:
        """`origins` are the positions of the inputs that gradients may reach."""
        self.program = program
        self.name = name
        self.origins = origins
        # Of a VJP: for a gradient that is None on some paths, the output that says if it is not.
        self.gated: dict[int, int] = {}
        self._backends = backends
        self._networks: dict[int, runtime.Network | DeviceNetwork] = {}
        self._vjps: dict[tuple[_Positions, _Positions], DifferentiableProgram] = {}

    def network_on(
        self, device: int, on_host: Collection[Value] = ()
    ) -> runtime.Network | DeviceNetwork:
        """A device runs the program on its own backend, whichever ones were asked for."""
        if device not in self._networks:
            self._networks[device] = (
                DeviceNetwork(self.program, device, on_host)
                if device
                else load_as_written(self.program, self._backends)
            )
        return self._networks[device]

    @cached_property
    def dependencies(self) -> list[int]:
        """For each output, a mask with a bit for each origin, and then for each output."""
        program = self.program
        sources = [*(program.inputs[position] for position in self.origins), *program.outputs]
        return Rehearsal().dependencies(program.outputs, sources)

    def vjp(self, outputs: _Positions, inputs: _Positions) -> DifferentiableProgram:
        if (outputs, inputs) not in self._vjps:
            program = vjp_program(self.program, outputs, inputs)
            gated = self._add_arrivals(program, outputs, inputs)
            cotangents = range(len(self.program.inputs), len(program.inputs))
            self._vjps[outputs, inputs] = DifferentiableProgram(
                program,
                self._backends,
                f"the backward of {self.name}",
                (*self.origins, *cotangents),
            )
            self._vjps[outputs, inputs].gated = gated
        return self._vjps[outputs, inputs]

    def _add_arrivals(
        self, vjp: Program, outputs: _Positions, inputs: _Positions
    ) -> dict[int, int]:
        own = self.program
        with Builder(Block()) as builder:
            gates = arrivals(
                own.ops, [own.results[i] for i in outputs], [own.inputs[i] for i in inputs]
            )
        if added := list(dict.fromkeys(filter(None, gates))):
            vjp.outputs += added
            listed = dict.fromkeys([*own.ops, *vjp.ops, *builder.block.ops])
            vjp.ops = live_ops(list(listed), vjp.outputs)[0]
            vjp.constants = own.constants
        return {i: len(inputs) + added.index(gate) for i, gate in enumerate(gates) if gate}

    def __call__(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        """Runs a program that writes nothing back, as an eager op would run."""
        device = _C.device_among(tuple(inputs)) if devices else HOST
        outputs = self.network_on(device).execute(inputs)
        if _C.is_grad_enabled():
            tracked = sum(inputs[x].requires_grad << bit for bit, x in enumerate(self.origins))
            positions = [i for i, mask in enumerate(self.dependencies) if mask & tracked]
            if positions:
                Node(self, tuple(positions)).attach(inputs, inputs, outputs)
        return outputs


class Node:
    """What the engine calls. It holds no tensors, so one serves every call of a program."""

    def __init__(
        self,
        program: DifferentiableProgram,
        outputs: _Positions,
        freed_op: str | None = None,
        hooked: _Positions = (),
    ) -> None:
        self._program = program
        self._outputs, self._hooked = outputs, hooked
        self.freed_op = freed_op  # set where the program's own backward pass freed the graph

    def to_save(self, inputs: Sequence[Tensor], written: Sequence[int]) -> list[Tensor]:
        """What `attach` must be given to save, taken before the program writes to its inputs."""
        if self.freed_op:
            return []
        saved = list(inputs)
        for position in written:
            saved[position] = _C_ops.clone(inputs[position])
        return saved

    def attach(
        self, inputs: Sequence[Tensor], saved: Sequence[Tensor], outputs: Sequence[Tensor]
    ) -> None:
        program = self._program
        edges = [inputs[position] for position in program.origins]
        _C.attach_node(program.name, self, edges, saved, [outputs[i] for i in self._outputs])

    def backward(
        self, saved: Sequence[Tensor], grads: Sequence[Tensor | None], wanted: Sequence[int]
    ) -> list[Tensor | None]:
        if self.freed_op:
            raise freed_graph_error(f"{self.freed_op} in {self._program.name}")
        program = self._program
        given = {x: grad for x, grad in zip(self._outputs, grads, strict=True) if grad is not None}
        bits = [
            bit
            for bit, is_wanted in enumerate(wanted)
            if is_wanted and any(program.dependencies[x] >> bit & 1 for x in given)
        ]
        results: list[Tensor | None] = [None] * len(wanted)
        if bits:
            vjp = program.vjp(tuple(given), tuple(program.origins[bit] for bit in bits))
            found = vjp([*saved, *given.values()])
            for position, bit in enumerate(bits):
                if position not in vjp.gated or found[vjp.gated[position]].item():
                    results[bit] = moved(found[position], saved[program.origins[bit]]._device)
        return results

    def check_target(self, output: int, grads: Sequence[Tensor | None]) -> None:
        """Refuses a gradient by one output of others that the program computed from it."""
        program, target = self._program, self._outputs[output]
        if target in self._hooked:
            raise RuntimeError(
                f"{program.name} puts a hook on one of its results, and a gradient by that result"
                " cannot be taken from outside; register the hook outside too"
            )
        bit = len(program.origins) + target
        for other, grad in zip(self._outputs, grads, strict=True):
            if grad is not None and other != target and program.dependencies[other] >> bit & 1:
                raise RuntimeError(
                    f"{program.name} computes one of its results from another, and a gradient by"
                    " the latter cannot be taken from outside; take it inside the function"
                )
