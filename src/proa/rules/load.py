"""Reads the YAML into a checked `RuleBook`, filling in what a rule's `kind` implies."""

from __future__ import annotations

import ast
import dataclasses
from collections.abc import Iterable
from functools import reduce
from pathlib import Path

from proa.rules import lower
from proa.rules.entries import Entry, entries
from proa.rules.schema import Argument, Formula, Location, Rule, RuleBook, RuleError, names_of
from proa.rules.syntax import Text, names_in, parse_arguments, parse_body, parse_helpers
from proa.rules.types import Type, wants

RULE_FOLDER = Path(__file__).parent / "ops"

_FIELDS = {
    *("op", "doc", "args", "returns", "kind", "infer", "kernel", "composite", "descriptor"),
    *("overwrites", "raises"),
    *("backward", "backward_fast", "fast_for", "linear", "axes", "batch", "forms", "operator"),
}
_KINDS: dict[str, set[str]] = {
    "elementwise": {"dtypes", "scalar"},
    "predicate": {"dtypes", "scalar"},
    "reduction": {"combine"},
    "view": {"strides", "offset", "inverse"},
    "random": set(),
}
_COMBINES = ("add", "mul", "maximum", "minimum")
_FORMS = ("function", "method", "inplace", "functional")
_DTYPE_CHECKS = {
    "float": "True",
    "all": "True",
    "numeric": "dtype != bool_",
    "integral": "not is_float(dtype)",
}


def load_rules(files: Iterable[Path] | None = None) -> RuleBook:
    book = RuleBook()
    for file in sorted(RULE_FOLDER.glob("*.yaml")) if files is None else files:
        for entry in entries(file):
            if "define" in entry.nodes:
                for helper in parse_helpers(entry.text("define")):
                    _add_helper(book, helper)
            else:
                _add_rule(book, entry)
    lower.lower_book(book)
    return book


def _claim_name(book: RuleBook, name: str, where: Location) -> None:
    if earlier := book.rules.get(name) or book.helpers.get(name):
        raise RuleError(where, f"{name} is already defined in {earlier.where.file}")


def _add_helper(book: RuleBook, helper: Formula) -> None:
    _claim_name(book, helper.name, helper.where)
    book.helpers[helper.name] = helper


def _formula(name: str, arguments: list[Argument], text: Text, *returns: Type) -> Formula:
    return Formula(name, arguments, returns, parse_body(text), text.where)


def _add_rule(book: RuleBook, entry: Entry) -> None:
    name = entry.word("op") or entry.text("op").value
    arguments = parse_arguments(entry.text("args"))
    kind = entry.word("kind", _KINDS)
    _check_fields(name, kind, entry)
    outputs = entry.words("returns") or ("out",)
    elementwise = kind in ("elementwise", "predicate")
    infer = _elementwise_infer(name, arguments, kind, entry.where) if elementwise else None
    rule = Rule(
        name=name,
        where=entry.where,
        doc=entry.text("doc").value.strip(),
        arguments=arguments,
        outputs=outputs,
        infer=_infer(name, arguments, infer or entry.text("infer"), len(outputs)),
        descriptor=_descriptor_name(entry.word("descriptor") or name),
        kind=kind,
        kernel=entry.word("kernel"),
        overwrites=bool(entry.word("overwrites", [a.name for a in arguments[:1]])),
        raises=entry.word("raises", ["LinAlgError"]),
        linear=entry.words("linear", [a.name for a in arguments]) or (),
        axes=entry.words("axes", [a.name for a in arguments]),
        operator=entry.word("operator", lower.OPERATORS),
        dtypes=entry.word("dtypes", _DTYPE_CHECKS) or ("all" if kind == "predicate" else "float"),
    )
    if rival := next((r for r in book.rules.values() if r.operator == (rule.operator or "")), None):
        cause = f"the operator {rule.operator} already belongs to {rival.name}"
        raise RuleError(entry.keys["operator"], cause)
    forms = entry.words("forms", _FORMS)
    implied = {"elementwise": _FORMS[:3], "predicate": _FORMS[:2]}.get(kind or "", ())
    rule.forms = implied if forms is None else forms
    rule.text = {k: entry.text(k).value for k in ("scalar", "composite") if k in entry.nodes}
    composite = entry.text("composite") if "composite" in entry.nodes else None

    if elementwise:
        _make_elementwise(rule, composite or entry.text("scalar"))
    elif kind == "reduction":
        rule.combine = entry.word("combine", _COMBINES) or entry.text("combine").value
        rule.axes = ("dim",)
    elif kind == "view" and composite is None:
        _make_view(rule, entry)
    elif composite is None and rule.kernel is None:
        raise RuleError(entry.where, f"{name} needs a kernel or a composite")
    if "batch" in entry.nodes:
        _make_batch(rule, entry.text("batch"))
    if len(outputs) > 1 and (elementwise or kind == "view"):
        raise RuleError(entry.where, f"{name} is of kind {kind}, so it must have one output")
    if elementwise and "infer" in entry.nodes:
        _add_checks(rule, entry.text("infer"))
    _register(book, rule, composite)

    backward = entry.mapping("backward")
    rule.text |= {f"backward: {key}": text.value for key, text in backward.items()}
    rule.backward = {key: _backward(rule, key, text) for key, text in backward.items()}
    if "backward_fast" in entry.nodes or "fast_for" in entry.nodes:
        fast = entry.word("backward_fast") or entry.text("backward_fast").value
        if not backward:
            raise RuleError(entry.where, "backward_fast needs a backward")
        covered = entry.words("fast_for", backward) or list(backward)[:1]
        texts = {key: text for key, text in backward.items() if key in covered}
        if "fast_for" in entry.nodes or len(outputs) > 1:
            rule.backward |= dict.fromkeys(texts, _declare_joint(book, rule, fast, texts))
        else:
            ((key, text),) = texts.items()
            rule.backward[key] = _backward(rule, key, _declare_fast(book, rule, fast, text))


def _check_fields(name: str, kind: str | None, entry: Entry) -> None:
    for key, where in entry.keys.items():
        if key in _FIELDS or key in _KINDS.get(kind or "", ()):
            continue
        if kinds := [k for k, fields in _KINDS.items() if key in fields]:
            raise RuleError(where, f"{key} means nothing unless kind is {' or '.join(kinds)}")
        raise RuleError(where, f"{name} has the unknown field {key}")


def _descriptor_name(name: str) -> str:
    return "".join(part[0].upper() + part[1:] for part in name.split("_")) + "Descriptor"


def _infer(name: str, arguments: list[Argument], text: Text, outputs: int) -> Formula:
    return _formula(f"infer_{name}", arguments, text, *[Type.TENSOR_TYPE] * outputs)


def _elementwise_infer(
    name: str, arguments: list[Argument], kind: str | None, where: Location
) -> Text:
    if any(a.type not in (Type.TENSOR, Type.MASK, Type.FLOAT) for a in arguments):
        raise RuleError(where, "an elementwise op takes only Tensor, Mask and float arguments")
    if not any(a.type is Type.TENSOR for a in arguments):
        raise RuleError(where, "an elementwise op needs a Tensor argument")
    tensors = [a.name for a in arguments if a.type.is_tensor]
    shape = reduce("broadcast_shapes({}, {})".format, [f"{t}.shape" for t in tensors])
    lines = [
        f'check({a.name}.dtype == bool_, f"{a.name} must be bool, but is {{{a.name}.dtype}}",'
        " DTypeError)"
        for a in arguments
        if a.type is Type.MASK
    ]
    dtype = "bool_" if kind == "predicate" else f"promote_{name}({', '.join(tensors)})"
    return Text("\n".join([*lines, f"return TensorType({shape}, {dtype})"]), where)


def _make_elementwise(rule: Rule, scalar: Text) -> None:
    rule.scalar = _formula(rule.name, rule.arguments, scalar, Type.TENSOR)
    operands = [a.name for a in rule.inputs if a.type is Type.TENSOR]
    if len(operands) == 1:
        dtype = f"own_dtype({operands[0]})"
    elif len(operands) == 2:
        dtype = f"result_type({operands[0]}, {operands[1]})"
    else:
        top = reduce("outranking({}, {})".format, operands)
        dtype = reduce(
            "promote_types({}, {})".format, [f"result_type({top}, {x})" for x in operands]
        )
    lines = [f"dtype = float_dtype({dtype})" if rule.dtypes == "float" else f"dtype = {dtype}"]
    if (condition := _DTYPE_CHECKS[rule.dtypes]) != "True":
        lines.append(f'check({condition}, f"{{dtype}} is not supported", DTypeError)')
    text = Text("\n".join([*lines, "return dtype"]), rule.where)
    rule.promote = _formula(f"promote_{rule.name}", rule.inputs, text, Type.DTYPE)


def _add_checks(rule: Rule, checks: Text) -> None:
    """An elementwise op's result type is implied, so its own `infer` holds only checks."""
    text = "\n".join([checks.value.rstrip(), *map(ast.unparse, rule.infer.body)])
    rule.infer = _infer(rule.name, rule.arguments, Text(text, checks.where), 1)


def _make_view(rule: Rule, entry: Entry) -> None:
    placed = [*rule.arguments, Argument("strides", Type.DIMS)]
    written = [*rule.arguments, Argument("value", Type.TENSOR)]
    offset = entry.text("offset") if "offset" in entry.nodes else Text("0", rule.where)
    rule.strides = _formula(f"strides_{rule.name}", placed, entry.text("strides"), Type.DIMS)
    rule.offset = _formula(f"offset_{rule.name}", placed, offset, Type.INT)
    rule.inverse = _formula(f"inverse_{rule.name}", written, entry.text("inverse"), Type.TENSOR)


def _make_batch(rule: Rule, text: Text) -> None:
    flags = [Argument(f"{a.name}_batched", Type.BOOL) for a in rule.inputs]
    arguments = [*rule.arguments, *flags, Argument("batch_size", Type.INT)]
    rule.batch = _formula(f"batch_{rule.name}", arguments, text, *_tensors(rule))


def _tensors(rule: Rule) -> list[Type]:
    return [Type.TENSOR] * len(rule.outputs)


def _register(book: RuleBook, rule: Rule, composite: Text | None) -> None:
    _claim_name(book, rule.name, rule.where)
    book.rules[rule.name] = rule
    if composite is None:
        return
    results = _tensors(rule)
    if rule.has_kernel:
        _add_helper(book, _formula(f"unfused_{rule.name}", rule.arguments, composite, *results))
        composite = _in_compute_dtype(rule)
    rule.composite = _formula(f"composite_{rule.name}", rule.arguments, composite, *results)


def _bind_types(rule: Rule) -> str:
    """The op's `infer`, ending not in a return but in an `<output>_type` for each output."""
    *checks, last = rule.infer.body
    result = last.value if isinstance(last, ast.Return) else None
    types = result.elts if isinstance(result, ast.Tuple) else [result] if result else []
    if len(types) != len(rule.outputs):
        raise RuleError(rule.infer.where, "infer must end by returning a type for each output")
    bound = [f"{x}_type = {ast.unparse(t)}" for x, t in zip(rule.outputs, types, strict=True)]
    return "\n".join([*map(ast.unparse, checks), *bound])


def _in_compute_dtype(rule: Rule) -> Text:
    """Calls the composite as the kernel runs: promoted, and with 16-bit floats widened."""

    def converted(argument: Argument) -> str:
        dtype = "common" if rule.promote else f"{argument.name}.dtype"
        cast = f"cast_to({argument.name}, compute_dtype({dtype}))"
        if argument.type is Type.OPTIONAL:
            return f"None if {argument.name} is None else {cast}"
        return cast if argument.type is Type.TENSOR else argument.name

    call = f"unfused_{rule.name}({', '.join(map(converted, rule.arguments))})"
    if len(rule.outputs) > 1:
        narrowed = ", ".join(f"cast_to({x}_wide, dtype_of({x}_type))" for x in rule.outputs)
        wide = ", ".join(f"{output}_wide" for output in rule.outputs)
        return Text(f"{_bind_types(rule)}\n{wide} = {call}\nreturn {narrowed}", rule.where)
    if not rule.promote:
        return Text(f"narrowed_like({call}, {rule.inputs[0].name})", rule.where)
    common = f"promote_{rule.name}({names_of(rule.inputs)})"
    result = call if rule.kind == "predicate" else f"cast_to({call}, common)"
    return Text(f"common = {common}\nreturn {result}", rule.where)


def _backward_arguments(rule: Rule, body: list[ast.stmt]) -> list[Argument]:
    """What a derivative formula uses, which is all that its node has to keep."""
    offered = [Argument(name, Type.TENSOR) for name in rule.grads]
    offered += [dataclasses.replace(argument, default=None) for argument in rule.arguments]
    offered += [Argument(name, Type.TENSOR) for name in rule.outputs]
    used = names_in(body) | {rule.grads[0]}
    return [argument for argument in offered if argument.name in used]


def _backward(rule: Rule, key: str, text: Text) -> Formula:
    target = next((a for a in rule.inputs if a.name == key), None)
    if target is None:
        raise RuleError(text.where, f"backward names {key}, which is no tensor argument")
    body = parse_body(text)
    arguments = _backward_arguments(rule, body)
    if target.type is Type.TENSORS:
        arguments.append(Argument("position", Type.INT))
    operands = [a.name for a in rule.inputs if a.type is Type.TENSOR]
    if rule.is_elementwise and len(operands) > 1:
        promoted = [a.name for a in arguments if a.name in operands]
        body = (
            ast.parse(";".join(f"{x} = as_operand({x}, grad.dtype)" for x in promoted)).body + body
        )
    return Formula(f"backward_{rule.name}_{key}", arguments, (Type.TENSOR,), body, text.where)


def _declare_fast(book: RuleBook, rule: Rule, name: str, formula: Text) -> Text:
    """Declares the fused first-order op, and returns the formula that calls it."""
    arguments = _backward_arguments(rule, parse_body(formula))
    if rule.is_elementwise:
        infer = _elementwise_infer(name, arguments, rule.kind, rule.where)
    else:
        infer = _fast_infer(rule, arguments)
    fast = _fast_rule(rule, name, arguments, infer, ("result",))
    fast.text = {"composite": formula.value}
    if fast.is_elementwise:
        _make_elementwise(fast, formula)
    _register(book, fast, formula)
    return Text(f"{name}({names_of(arguments)})", formula.where)


def _declare_joint(book: RuleBook, rule: Rule, name: str, texts: dict[str, Text]) -> Formula:
    """Declares one op for the gradients of several arguments, or from those of several outputs.

    Returns the formula that calls it. A gradient that is not wanted has no elements.
    """
    used = {a.name for key in texts for a in rule.backward[key].arguments}
    beside = {  # each tensor that the forward op does not take, and the output that it is like
        given: output
        for given, output in zip(rule.grads + rule.outputs, rule.outputs * 2, strict=True)
        if given in used
    }
    arguments = [Argument(x, Type.TENSOR) for x in beside if x in rule.grads]
    arguments += [dataclasses.replace(argument, default=None) for argument in rule.arguments]
    arguments += [Argument(x, Type.TENSOR) for x in beside if x in rule.outputs]
    checks = [_bind_types(rule), f'check_float("{rule.grads[0]}", {rule.grads[0]}.dtype)']
    checks += [f'check_type("{x}", {x}, {output}_type)' for x, output in beside.items()]
    types, parts = [], []
    for key in texts:
        formula = dataclasses.replace(rule.backward[key], name=f"{name}_{key}")
        _add_helper(book, formula)
        types.append(f"same_as({key})")
        parts.append(f"fitted_to({formula.name}({names_of(formula.arguments)}), {key})")
        if len(texts) > 1:
            arguments.append(Argument(wants(key), Type.BOOL))
            failure = f'"the gradient of {key} is wanted, but there is no {key}", ValueError'
            checks.append(f"check({key} is not None or not {wants(key)}, {failure})")
            types[-1] += f" if {wants(key)} else TensorType((0,), {rule.grads[0]}.dtype)"
            parts[-1] += f" if {wants(key)} else zeros((0,), {rule.grads[0]}.dtype)"
    infer = Text("\n".join([*checks, f"return {', '.join(types)}"]), rule.where)
    fast = _fast_rule(rule, name, arguments, infer, tuple(f"{key}_grad" for key in texts))
    fast.text = {f"composite: {key}_grad": text.value for key, text in texts.items()}
    _register(book, fast, Text(f"return {', '.join(parts)}", rule.where))
    call = Text(f"{name}({names_of(arguments)})", rule.where)
    return _formula(f"backward_{rule.name}", arguments, call, *_tensors(fast))


def _fast_rule(
    rule: Rule, name: str, arguments: list[Argument], infer: Text, outputs: tuple[str, ...]
) -> Rule:
    return Rule(
        name=name,
        where=rule.where,
        doc=f"The first derivative of `{rule.name}`, in one kernel.",
        arguments=arguments,
        outputs=outputs,
        infer=_infer(name, arguments, infer, len(outputs)),
        descriptor=_descriptor_name(name),
        kind=rule.kind if rule.is_elementwise else None,
        kernel=None if rule.is_elementwise else name,
        linear=("grad",) if len(rule.outputs) == 1 else (),
        axes=rule.axes,
    )


def _fast_infer(rule: Rule, arguments: list[Argument]) -> Text:
    """The forward op's own checks, with `grad` standing in for what the formula does not use."""
    kept = {argument.name for argument in arguments}
    first = rule.arguments[0].name
    lines = [] if first in kept else [f"{first} = grad"]
    for argument in rule.arguments[1:]:
        if argument.name not in kept:
            if argument.default is None:
                raise RuleError(rule.where, f"backward_fast cannot check {argument.name}")
            lines.append(f"{argument.name} = {ast.unparse(argument.default)}")
    for name in sorted(kept & {first, *rule.outputs}):
        lines.append(
            f"check(grad.shape == {name}.shape and grad.dtype == {name}.dtype,"
            f' f"grad {{grad.shape}} must have the shape and dtype of {name} {{{name}.shape}}")'
        )
    return Text("\n".join([*lines, *map(ast.unparse, rule.infer.body)]), rule.where)
