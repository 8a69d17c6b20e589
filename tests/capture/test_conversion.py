"""Python's control flow on tensors becomes ops, and all other Python keeps its meaning."""

import ast
import collections
import contextlib
import dataclasses
import enum
import functools
import importlib
import linecache
import traceback

import pytest

import proa
from proa import nn
from proa.autograd import grad


def compiled(function, fullgraph=True):
    return proa.compile(function, backends=("cpu",), fullgraph=fullgraph)


def op_types(function):
    (program,) = function.programs
    return collections.Counter(op.type for op in program.walk())


def plain(value):
    if isinstance(value, proa.Tensor):
        return value.dtype, value.tolist()
    if dataclasses.is_dataclass(value):
        return type(value), plain(vars(value))
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    return type(value), list(map(plain, value)) if isinstance(value, list | tuple) else value


Pair = collections.namedtuple("Pair", "low high")


@dataclasses.dataclass
class Walker:
    place: proa.Tensor
    steps: int = 0


def early_returns(x):
    if x > 2:
        return Pair(x, 1)
    if x > 0:
        x = x * 3
        if x > 4:
            return Pair(-x, 2)
    return Pair(x + 1, 3)


def logic(x):
    inside = -1 < x <= 2 and not x.eq(1)
    found = any(x == n for n in (2, 4)), all([x > 0, True, x < 4])
    return x * 2 if inside or (x > 3 and x < 5) else -x, not x, max(x, x * x), x in (1, 3), found


def counting_loop(x):
    count = 0
    while x < 20:
        x = x * x + 2
        count += 1
    return x * count, count, count / 2


def endless_loop(x):
    while True:
        x = x + 3
        if x % 2 == 0:
            continue
        if x > 8:
            return x
        if x > 20:
            break
    return -x


def python_loop_with_a_break(x):
    for scale in [2.0, 3.0, 4.0]:
        x = x * scale
        if x > 5:
            break
    else:
        x = -x
    return x, scale


def range_that_indexes_a_list(x):
    scales = [2.0, 3.0, 4.0, 5.0]
    for i in range(4):
        x = x * scales[i]
        if x > 9:
            break
    return x, i


def while_that_indexes_a_list(x):
    scales, i = [2.0, 3.0, 4.0], 0
    while i < len(scales):
        x = x * scales[i]
        if x > 9:
            break
        i += 1
    return x


def range_of_a_tensor(x):
    total = proa.zeros(3, dtype=x.dtype)
    for i in range(x.long()):
        for j in range(i, 0, -2):
            total[j % 3] += x * j
    return total


def carried_dataclass(x):
    walker = Walker(x)
    while (gap := 9 - walker.place) > 0:
        walker = dataclasses.replace(walker, place=walker.place + 1 + gap // 2)
        walker = Walker(walker.place, walker.steps + 1)
    return {"walker": walker}


def nested_code(x):
    def halves(y):
        for _ in range(2):
            if y > 1:
                y = y / 2
            yield y

    clipped = [y if y < 1 else y * 0 for y in halves(x)]
    return sum(map(lambda y: y + 1 if y > 0 else y, clipped))  # noqa: C417


def jumps_through_blocks(x):
    y = x + 0
    try:
        with proa.no_grad(), contextlib.suppress(KeyError):
            if x > 1:
                return y
            x = x - 1
    except ValueError:
        pass
    else:
        x = x * 2
    finally:
        for _ in range(2):
            y += 1
    return x * 1


CONTROL = [early_returns, logic, counting_loop, endless_loop, python_loop_with_a_break]
CONTROL += [range_that_indexes_a_list, range_of_a_tensor, carried_dataclass, nested_code]
CONTROL += [while_that_indexes_a_list]


@pytest.mark.parametrize("function", CONTROL)
def test_control_flow_on_tensors_is_one_program(function):
    fast = compiled(function)
    for number in (1.0, -2.0, 0.0, 2.0, 3.0, 4.0, 7.0, 30.0):
        x = proa.tensor(number, dtype=proa.float64)
        assert plain(fast(x)) == plain(function(x)), number
    assert op_types(fast).keys() & {"cond", "while"}


@pytest.mark.filterwarnings("ignore::proa.jit.CaptureWarning")
def test_jumps_through_with_and_try():
    fast = compiled(jumps_through_blocks, fullgraph=False)
    assert [fast(proa.tensor(x)).item() for x in (3.0, 0.0)] == [5, -2]


class Mode(enum.Enum):
    SUM = 1


class Vector:
    def __init__(self, x):
        self.__x = x

    @property
    def x(self):
        return self.__x

    def __add__(self, other):
        return Vector(self.x + other.x)

    def __iter__(self):
        yield from (self.x, -self.x)


class Longer(Vector):
    @functools.cached_property
    def x(self):
        return super().x * 2 if self else None


@contextlib.contextmanager
def doubling(box):
    box["factor"] *= 2
    yield box
    box["factor"] //= 2


@proa.no_grad()
def all_of_python(x, *rest, mode=Mode.SUM, **named):
    import math
    from operator import mul

    def bump():
        nonlocal count
        count += 1

    count: int = 0
    first, *others = Vector(x) + Longer(x)
    for _ in range(3):
        bump()
    with doubling({"factor": 3}) as box:
        first = functools.reduce(mul, [first, box["factor"], math.floor(2.5)])
    match mode, rest:
        case Mode.SUM, [one, *_] if one:
            label = f"{mode.name}{one:>3}"
        case _:
            label = None
    try:
        named["absent"]
    except KeyError as error:
        named["error"] = str(error)
    del others[0]
    return first, others, count, label, sorted(named, key=lambda key: -len(key)), {*rest}


def test_control_flow_on_python_values_stays_python():
    fast, x = compiled(all_of_python), proa.ones(2)
    assert plain(fast(x, 4, 5, k=1)) == plain(all_of_python(x, 4, 5, k=1))
    assert not op_types(fast).keys() & {"cond", "while"}


def test_a_solver_is_one_program_with_derivatives_of_its_own(backends):
    def root(a):
        x = a
        while ((x * x - a).abs() > 1e-14 * a).any():
            x = (x + a / x) / 2
        return x

    fast = proa.compile(root, backends=backends, fullgraph=True)
    for number in (4.0, 900.0):
        a = proa.tensor([number], dtype=proa.float64, requires_grad=True)
        (first,) = grad(fast(a), a, create_graph=True)
        found = [fast(a).item(), first.item(), grad(first, a)[0].item()]
        assert found == pytest.approx([number**0.5, number**-0.5 / 2, -(number**-1.5) / 4])
    assert op_types(fast)["while"] == 1


def test_greedy_decoding_is_one_program():
    class Decoder(nn.Module):
        def __init__(self):
            super().__init__()
            self.embed, self.head = nn.Embedding(6, 8), nn.Linear(8, 6)

        def forward(self, tokens, end):
            for _ in range(12):
                token = self.head(self.embed(tokens[-1]) - self.embed(tokens).mean(0)).argmax()
                tokens = proa.cat([tokens, token[None]])
                if token == end:
                    break
            return tokens

    proa.manual_seed(0)
    model, lengths = Decoder(), set()
    fast = compiled(model)
    for start in range(6):
        given = proa.tensor([start]), proa.tensor(5 - start)
        assert fast(*given).tolist() == model(*given).tolist()
        lengths.add(len(model(*given)))
    assert len(lengths) > 1 and op_types(fast)["while"] == 1


def test_assert_and_raise_are_checked_by_the_program():
    def step(x):
        x.add_(1)
        assert x > 0, "too small"
        if x > 9:
            raise OverflowError(f"{x.item()} is too large")
        if x > 3:
            y = x
        return y

    fast = compiled(step)
    assert fast(proa.tensor(4)).item() == 5
    for number, error in ((-3, AssertionError), (10, OverflowError), (1, UnboundLocalError)):
        x = proa.tensor(number)
        with pytest.raises(error):
            fast(x)
        assert x.item() == number + 1
    assert len(fast.programs) == 1


def test_a_kernels_error_reaches_the_functions_handler():
    def quotient(a, b):
        try:
            return a // b
        except ZeroDivisionError:
            return -a

    fast = compiled(quotient)
    with pytest.warns(proa.jit.CaptureWarning, match="ran eagerly"):
        assert [fast(proa.tensor(6), proa.tensor(n)).item() for n in (2, 0, 3)] == [3, -6, 2]


def test_a_list_that_a_tensor_lengthens_and_python_goes_through_runs_lazily():
    def collect(x):
        found = []
        while x > 1:
            x = x / 2
            found.append(x)
        return proa.stack(found[::-1])

    fast = compiled(collect, fullgraph=False)
    with pytest.warns(proa.jit.CaptureWarning, match="how long this list is"):
        assert [fast(proa.tensor(x)).tolist() for x in (2.0, 8.0)] == [[1], [1, 2, 4]]


def test_tracebacks_and_ops_show_the_users_lines():
    def step(x, size):
        if size:
            x = x.sin()
            return x.reshape(size)

    with pytest.raises(proa.ShapeError) as caught:
        compiled(step)(proa.ones(2), 3)
    last = [x for x in traceback.extract_tb(caught.tb) if x.filename == __file__][-1]
    assert (last.name, last.line) == ("step", "return x.reshape(size)")
    (fast := compiled(step))(proa.ones(2), 2)
    assert fast.programs[0].ops[0].source == (__file__, last.lineno - 1, "step")


def test_lambdas_on_one_line_are_told_apart():
    first, second, outer = lambda x: x + 1, lambda x: x * 5, lambda x: lambda y: x - y
    found = [compiled(f)(proa.tensor(2)).item() for f in (first, second, outer(9))]
    assert found == [3, 10, 7]


def test_a_notebook_cell(monkeypatch):
    cell = "import proa\ndef f(x):\n    return proa.sin(x) if x > 0 else -x\n"
    monkeypatch.setitem(linecache.cache, "<cell-1>", (0, None, cell.splitlines(True), "<cell-1>"))
    names = {"__name__": "__main__"}
    for statement in ast.parse(cell).body:
        exec(compile(ast.Module([statement], []), "<cell-1>", "exec"), names)
    assert compiled(names["f"])(proa.tensor(-2.0)).item() == 2


def test_a_file_that_was_edited_after_import(tmp_path, monkeypatch):
    path = tmp_path / "edited_after_import.py"
    path.write_text("SHIFT = 1\ndef f(x):\n    return x * 2 + SHIFT\n")
    monkeypatch.syspath_prepend(tmp_path)
    module = importlib.import_module(path.stem)
    path.write_text("SHIFT = 1\ndef f(x):\n    return x * 3 + SHIFT\n")
    with pytest.warns(proa.jit.CaptureWarning, match="source of f is unavailable"):
        assert compiled(module.f, fullgraph=False)(proa.ones(())).item() == 3
    traced = compiled(module.f)
    assert traced(proa.ones(())).item() == 3
    module.SHIFT = 5
    assert traced(proa.ones(())).item() == 7
    with pytest.raises(proa.jit.CaptureError, match="source of f"):
        proa.jit.script(module.f)


def test_a_function_without_source_is_traced_with_guards():
    model, log = nn.Sequential(nn.Linear(1, 1), nn.Dropout(1.0)), []
    names = {"model": model, "log": log, "time": __import__("time")}
    fast, x = compiled(eval("lambda x: model(x)", names)), proa.ones(1)
    assert fast(x).item() == 0
    model.eval()
    assert fast(x).equal(model(x))
    for text in ("x * time.time()", "log.append(x)", "print(x)"):
        with pytest.raises(proa.jit.CaptureError):
            compiled(eval(f"lambda x: {text}", names))(x)
