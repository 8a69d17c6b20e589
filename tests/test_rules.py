"""The loader and the generator: faulty rules, and what is inferred from sound ones."""

import functools
import textwrap
import weakref

import pytest
import yaml

import proa
from proa import _C_ops as ops
from proa.ir import OPS, PRIMITIVES
from proa.rules.generate import generated_files
from proa.rules.load import RULE_FOLDER, load_rules
from proa.rules.lower import reads_elements
from proa.rules.schema import RuleError

FILES = sorted(RULE_FOLDER.glob("*.yaml"))

ELEMENTWISE = """\
- op: probe
  doc: A rule under test.
  args: (Tensor input)
  kind: elementwise
"""
COMPOSITE = """\
- op: probe
  doc: A rule under test.
  args: (Tensor input, int dim)
"""
SHAPED = COMPOSITE + "  infer: same_as(input)\n"
SOUND = SHAPED + "  composite: clone(input)\n"


def with_args(args):
    return SOUND.replace("(Tensor input, int dim)", f"{args}  # <-")


def with_composite(*lines):
    return SHAPED + "  composite: |\n" + textwrap.indent("\n".join(lines), "    ")


# The faulty line is the one marked `# <-`, or else the first.
FAULTS = {
    "a rule file is a list of rules": "op: probe",
    "expected a mapping": "- probe",
    "mapping values are not allowed": SHAPED + "  composite: a: b  # <-",
    "doc appears twice": SOUND + "  doc: Again.  # <-",
    "unknown field backwards": SOUND + "  backwards: {input: grad}  # <-",
    "the rule needs infer": COMPOSITE + "  composite: clone(input)",
    "the rule needs doc": SOUND.replace("  doc: A rule under test.\n", ""),
    "the rule needs scalar": ELEMENTWISE,
    "the rule needs strides": SHAPED + "  kind: view",
    "needs a kernel or a composite": SHAPED,
    "op must be a name": SOUND.replace("probe", "two words"),
    "tanh is already defined in .*maths.yaml": SOUND.replace("probe", "tanh"),
    "kind names pointwise, not one of": SOUND + "  kind: pointwise  # <-",
    "forms must be a list": SOUND + "  forms: method  # <-",
    "linear names other": SOUND + "  linear: [other]  # <-",
    "the operator add already belongs to add": SOUND + "  operator: add  # <-",
    "scalar means nothing": SOUND + "  scalar: input  # <-",
    "combine names nothing": SHAPED
    + "  kind: reduction\n  kernel: probe\n  combine: nothing  # <-",
    "must have one output": ELEMENTWISE + "  scalar: input\n  returns: [a, b]",
    "is no call with 2 results": with_composite("a, b = tanh(input)  # <-", "return a"),
    "assign them to as many names": with_composite(
        "return extreme_along(input, dim, True, True)  # <-"
    ),
    "fast_for names dim": SOUND
    + "  backward: {input: grad}\n  backward_fast: probe_grad\n  fast_for: [dim]  # <-",
    "args must be in parentheses": with_args("Tensor input"),
    "cannot read the argument at 'dim'": with_args("(Tensor input, dim)"),
    "unknown type Matrix": with_args("(Matrix input)"),
    "argument input appears twice": with_args("(Tensor input, int input)"),
    "the default zero is not a literal": with_args("(Tensor input, int dim = zero)"),
    "the default 0.5 is no int": with_args("(Tensor input, int dim = 0.5)"),
    "takes only Tensor, Mask and float": SOUND + "  kind: elementwise",
    "was never closed": with_composite("a = input", "return (a  # <-"),
    "unknown name scale": with_composite("a = input", "return a * scale  # <-"),
    "unknown op or helper cube": with_composite("a = input", "return cube(a)  # <-"),
    "`dim` is int, where int.. is needed": with_composite("return sum(input, dim)  # <-"),
    "select needs its argument index": with_composite("return select(input, dim)  # <-"),
    r"tanh takes \(input\)": with_composite("return tanh(input, dim)  # <-"),
    "argument dim is given twice": with_composite("return unsqueeze(input, 0, dim=1)  # <-"),
    "must end in a return": with_composite("if dim > 0:  # <-", "    return input"),
    "never updated in place": with_composite("input += 1  # <-", "return input"),
    "formulas do not allow `import os`": with_composite("import os  # <-", "return input"),
    "unknown name inner": with_composite("if dim > 0:", "    inner = input", "return inner  # <-"),
    "check takes a condition": with_composite("check(dim > 0)  # <-", "return input"),
    "backward names dim, which is no tensor": SOUND + "  backward:\n    dim: grad  # <-",
    "unknown name output": SOUND + "  backward:\n    input: grad * output  # <-",
    "backward_fast needs a backward": SOUND + "  backward_fast: probe_grad",
    "define may hold only functions": "- define: |\n    size = 1  # <-",
    "annotated with nothing": "- define: |\n    def probe(x) -> int:  # <-\n        return 1",
}


@pytest.fixture(autouse=True, scope="module")
def each_file_is_parsed_once():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(yaml, "compose", functools.cache(yaml.compose))
        yield


def load_with(tmp_path, text):
    file = tmp_path / "probe.yaml"
    file.write_text(text)
    return load_rules([*FILES, file])


def assert_located(error, tmp_path, text):
    line = text[: max(text.find("# <-"), 0)].count("\n") + 1
    assert str(error.value).startswith(f"{tmp_path / 'probe.yaml'}:{line}: ")


@pytest.mark.parametrize("cause", FAULTS)
def test_a_faulty_rule_stops_the_load(cause, tmp_path):
    with pytest.raises(RuleError, match=cause) as error:
        load_with(tmp_path, FAULTS[cause])
    assert_located(error, tmp_path, FAULTS[cause])


def test_a_scalar_formula_is_tried_in_each_dtype(tmp_path):
    text = ELEMENTWISE + "  scalar: input & input  # <-"
    with pytest.raises(RuleError, match=r"probe fails on .*float") as error:
        generated_files(load_with(tmp_path, text))
    assert_located(error, tmp_path, text)


def test_one_rule_reaches_every_generated_part(tmp_path):
    text = ELEMENTWISE + "  composite: input * input\n  backward: {input: 2 * grad * input}"
    files = generated_files(load_with(tmp_path, text))
    parts = {name.rpartition("/")[2] for name, source in files.items() if "probe" in source.lower()}
    assert {"ops.cc", "entries.cc", "_C_ops.pyi", "ops.py", "descriptors.py", "ops.md"} <= parts


@pytest.fixture(scope="module")
def book():
    return load_rules()


@pytest.mark.parametrize(
    "op, argument, read",
    [
        ("add", "input", set()),
        ("mul", "input", {"other"}),
        ("tanh", "input", {"out"}),
        ("sum", "input", set()),
        ("cat", "tensors", set()),
        ("gather", "input", {"index"}),
        ("conv2d", "input", {"weight"}),
        ("linear", "bias", set()),
        ("div", "input", {"other"}),
    ],
)
def test_what_a_formula_reads_is_inferred(book, op, argument, read):
    rule = book.rules[op]
    tensors = [a.name for a in rule.inputs] + list(rule.outputs)
    assert {x for x in tensors if reads_elements(book, rule.backward[argument], x)} == read
    assert set(OPS[op].gradient.saves[argument]) == read


@pytest.mark.parametrize(
    "function, kept",
    [
        (ops.sin, True),
        (ops.tanh, False),
        (ops.sum, False),
        (lambda x: x * 2, False),
        (lambda x: x * x, True),
        (lambda x: ops.matmul(x, ops.full((3,), 1, x.dtype)), False),
    ],
)
def test_a_node_keeps_only_what_the_wanted_gradients_read(function, kept):
    leaf = ops.full((3,), 1, proa.float32)
    leaf.requires_grad = True
    x = leaf + 1
    result, alive = function(x), weakref.ref(x)
    del x
    assert result.requires_grad
    assert (alive() is not None) == kept


def test_the_built_ops_are_those_of_the_rules(book):
    assert OPS.keys() == book.rules.keys()


def test_there_are_under_100_primitives():
    assert {"matmul", "conv2d", "conv_transpose2d", "conv2d_weight_grad"} <= PRIMITIVES
    assert len(PRIMITIVES) < 100
