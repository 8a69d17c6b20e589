"""Records a model as a program, with its initializers as constants."""

from __future__ import annotations

from collections.abc import Mapping

from proa import ir
from proa._capture.ending import Ending
from proa._capture.recorder import ProgramRecorder
from proa._capture.source import CaptureError
from proa._capture.state import State
from proa.autograd import no_grad
from proa.autograd._recorder import recording
from proa.ir._collector import collector_paused
from proa.onnx._errors import ModelError, Undecided, UnsupportedError
from proa.onnx._evaluation import undecided
from proa.onnx._interpreter import Frame, Session
from proa.onnx._model import Model
from proa.onnx._values import Item, Known, as_tensor


def record(
    model: Model,
    types: Mapping[str, ir.TensorType],
    fixed: Mapping[str, Known],
    follows_data: bool = False,
) -> ir.Program:
    """The program takes the inputs in `types`, and ignores those of them that are `fixed`.

    With `follows_data`, sizes that inputs hold are read by the program wherever it can do so.
    """
    recorder = ProgramRecorder(ir.Program())
    state, session = recorder.state, Session(model)
    items: dict[str | None, Item] = {}
    for name, type_ in types.items():
        value = state.new_input(type_, state.slots.add(None), name)
        items[name] = fixed.get(name) or state.new_tensor(value)
        if not follows_data:
            session.settings.add(value)
    graph = model.graph
    with collector_paused(), recording(recorder), no_grad():
        try:
            frame = Frame(session, graph.opset_imports)
            results = frame.run(graph, [items.get(value.name) for value in graph.inputs])
            program = Ending(state, [as_tensor(x) for x in results], values_only=True).program
        except Undecided as error:
            raise _traced_to_inputs(state, error) from None
        except CaptureError as error:
            raise UnsupportedError(" ".join(str(error).split())) from None
        except (ValueError, TypeError, IndexError, ArithmeticError) as error:
            raise ModelError(f"{model.name}: {error}") from error
    # The recorder lingers until it is collected, and must not keep the weights alive.
    program.constants = dict(program.constants)
    state.program.constants.clear()
    return program


def _traced_to_inputs(state: State, error: Undecided) -> Undecided:
    """Adds what the sizes that the program computes follow from."""
    inputs, symbols = set(error.inputs), set(error.symbols)
    for op in reversed(state.program.ops):
        if op.type == "size_from" and symbols & ir.symbols_in(op.outputs[0].shape):
            deeper = undecided(state, op.operands[0], "")
            inputs |= deeper.inputs
            symbols |= deeper.symbols
    return Undecided(str(error), inputs, symbols)
