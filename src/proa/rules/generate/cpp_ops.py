"""Prints the eager side of each rule: its C++ API, DyGradNode, AD function and in-place form."""

from __future__ import annotations

from proa.rules.generate import cpp_formula as cpp
from proa.rules.lower import reads_elements
from proa.rules.schema import Argument, Formula, Rule, RuleBook, names_of
from proa.rules.types import Type, wants

_HEADER = """\
#pragma once

#include <array>
#include <string>

#include "tensor/tensor.h"

// The AD functions: each checks its arguments, computes, and attaches a node where one is needed.
namespace proa::ad {{

{declarations}

}}  // namespace proa::ad
"""

_SOURCE = """\
#include "generated/ops.h"

#include "autograd/mutation.h"
#include "generated/kernels.h"
#include "generated/loops.h"
#include "kernels/elementwise.h"
#include "ops/formula.h"
#include "ops/support.h"

namespace proa::ad {{

using namespace formula;

{definitions}

}}  // namespace proa::ad
"""


def ops_header(book: RuleBook) -> str:
    lines = [f"{cpp.signature(helper)};" for helper in book.helpers.values()]
    for rule in book.rules.values():
        lines.append(f"{_signature(rule, rule.name)};")
        if rule.has_in_place:
            lines.append(f"{_signature(rule, rule.name + '_')};")
    return _HEADER.format(declarations="\n".join(lines))


def ops_source(book: RuleBook) -> str:
    parts = [_define(cpp.signature(helper), cpp.body(helper)) for helper in book.helpers.values()]
    for rule in book.rules.values():
        for formula in rule.formulas():
            if formula is not rule.inverse and formula is not rule.batch:  # for programs alone
                head = cpp.signature(formula, rebinds_callers=formula is rule.infer)
                parts.append(_define(f"[[maybe_unused]] static {head}", cpp.body(formula)))
        if rule.has_kernel or rule.strides or rule.backward:
            parts.append(_api(rule))
        if rule.backward:
            parts.append(_node(rule))
        parts.append(_ad_function(book, rule))
        if rule.has_in_place:
            parts.append(_in_place(book, rule))
    return _SOURCE.format(definitions="\n\n".join(parts))


def _define(signature: str, body: str | list[str]) -> str:
    text = body if isinstance(body, str) else "\n".join(f"  {line}" for line in body)
    return f"{signature} {{\n{text}\n}}"


def _call(formula: Formula | None, *extra: str) -> str:
    assert formula is not None
    given = [argument.name for argument in formula.arguments]
    return f"{formula.name}({', '.join([*given[: len(given) - len(extra)], *extra])})"


def _signature(rule: Rule, name: str, shared: bool = False) -> str:
    """A parameter that `infer` makes canonical is a copy, or with `shared` the caller's own."""
    rebound = cpp.rebound_names(rule.infer)
    arguments = [
        f"{cpp.TYPES[a.type]}{'&' * shared} {a.name}"
        if a.name in rebound and not a.type.is_input
        else cpp.read_only(a)
        for a in rule.arguments
    ]
    return f"{cpp.result_type((Type.TENSOR,) * len(rule.outputs))} {name}({', '.join(arguments)})"


def _lazy_call(rule: Rule, result: str, read: str = "{}") -> str:
    """The `lazy::Call` of this op."""
    given = [read.format(a.name) if a.type.is_input else a.name for a in rule.arguments]
    return f'{{"{rule.name}", {{{", ".join(given)}}}, {result}}}'


def _unless_deferred(call: str, result: str, *details: str) -> str:
    return f"if (lazy::engaged && lazy::defer({', '.join([call, *details])})) return {result};"


def _run_loops(rule: Rule, result: str, read: str = "{}", launch: str = "Elementwise") -> list[str]:
    lines = [f"const DType common_ = {_call(rule.promote)};"]
    lines += [f"const Tensor& {a.name}_ = {read.format(a.name)};" for a in rule.inputs]
    operands = ", ".join(
        f"&*{a.name}_" if a.type.is_input else f"address_of(scalar_array({a.name}))"
        for a in rule.arguments
    )
    return [
        *lines,
        _unless_deferred(
            _lazy_call(rule, result, "{}_"), result, f"lazy::Launch::{launch}", "common_"
        ),
        f"const GilRelease unlocked_(is_long_kernel({result}));",
        f'const trace::Span span_("{rule.name}");',
        f"kernels::run_elementwise(kernels::loops::{rule.name}, common_, {{{operands}}},"
        f" *{result});",
    ]


def _results(rule: Rule) -> dict[str, str]:
    """How an op's function spells each of its outputs."""
    single = len(rule.outputs) == 1
    return {n: "result_" if single else f"result_[{i}]" for i, n in enumerate(rule.outputs)}


def _run_kernel(rule: Rule, launch: str = "Kernel") -> list[str]:
    passed = {
        Type.TENSOR: "*{}",
        Type.OPTIONAL: "optional_array({})",
        Type.TENSORS: "arrays_of({})",
    }
    arguments = [passed.get(a.type, "{}").format(a.name) for a in rule.arguments]
    results = _results(rule).values()
    operands = ", ".join([*(a.name for a in rule.inputs), *results])
    launch = "AtOnce" if rule.raises else launch
    return [
        _unless_deferred(_lazy_call(rule, "result_"), "result_", f"lazy::Launch::{launch}"),
        f"const GilRelease unlocked_(is_long_kernel({operands}));",
        f'const trace::Span span_("{rule.name}");',
        f"kernels::{rule.kernel}({', '.join([*arguments, *(f'*{r}' for r in results)])});",
    ]


def _api(rule: Rule) -> str:
    """The op without autograd."""
    infer = _call(rule.infer)
    if rule.has_kernel:
        read = "as_comparand({}, common_)" if rule.kind == "predicate" else "{}"
        run = _run_loops(rule, "result_", read) if rule.is_elementwise else _run_kernel(rule)
        lines = [f"auto result_ = new_results({infer});", "{", *(f"  {x}" for x in run), "}"]
        lines.append("return result_;")
    elif rule.strides:
        source = rule.arguments[0].name
        again = ", ".join([f"clone({source})", *(a.name for a in rule.arguments[1:])])
        lines = [
            f"TensorType type_ = {infer};",
            f"Dims strides_ = {_call(rule.strides, f'{source}->strides')};",
            "if (strides_.size() != type_.shape.size()) {",
            "  const GradMode untracked_(false);",
            f"  return api_{rule.name}({again});",
            "}",
            f"const int64_t offset_ = {_call(rule.offset, f'{source}->strides')};",
            f"return alias({source}, std::move(type_.shape), std::move(strides_), offset_);",
        ]
    else:
        # A composite's result may be a view of a temporary, but this op's result is no view.
        lines = [f"{infer};", "const GradMode untracked_(false);"]
        if len(rule.outputs) > 1:
            lines += [f"auto results_ = {_call(rule.composite)};"]
            lines += [
                "for (Tensor& result_ : results_) result_ = alias(result_);",
                "return results_;",
            ]
        else:
            lines += [f"return alias({_call(rule.composite)});"]
    return _define(f"static {_signature(rule, f'api_{rule.name}', shared=True)}", lines)


def _kept(rule: Rule) -> list[Argument]:
    """The arguments and outputs that any of the rule's derivative formulas uses."""
    used = {a.name for formula in rule.backward.values() for a in formula.arguments}
    outputs = [Argument(name, Type.TENSOR) for name in rule.outputs]
    return [argument for argument in [*rule.arguments, *outputs] if argument.name in used]


def _readers(book: RuleBook, rule: Rule, name: str) -> list[str]:
    """The arguments whose gradient needs the elements of the tensor `name`."""
    return [key for key, f in rule.backward.items() if reads_elements(book, f, name)]


def _node_name(rule: Rule) -> str:
    return rule.descriptor.removesuffix("Descriptor") + "Node"


def _node(rule: Rule) -> str:
    name = _node_name(rule)
    fields = [a for a in _kept(rule) if not a.type.is_input]
    slots = [a.name for a in _kept(rule) if a.type.is_input]

    flags = {wants(key): f"wanted_[{edge}]" for edge, key in enumerate(rule.backward)}

    def value(argument: Argument) -> str:
        if argument.name in flags:
            return flags[argument.name]
        if argument.name in rule.grads:
            index = rule.grads.index(argument.name)
            return "grads_[0]" if len(rule.grads) == 1 else f"grad_or_zeros(grads_, {index})"
        if argument.type is Type.TENSORS:
            return "listed_"
        return f"saved({slots.index(argument.name)})" if argument.name in slots else argument.name

    steps = []
    for edge, (key, formula) in enumerate(rule.backward.items()):
        call = f"{formula.name}({', '.join(map(value, formula.arguments))})"
        if any(a.name == key and a.type is Type.TENSORS for a in rule.arguments):
            steps.append("const Tensors listed_ = saved(0, saved_count());")
            steps.append("for (int64_t position : range(len(wanted_))) {")
            steps += [f"  if (wanted_[position]) results_[position] = {call};", "}"]
        elif len(keys := rule.served_by(formula)) == 1:
            steps.append(f"if (wanted_[{edge}]) results_[{edge}] = {call};")
        elif key == keys[0]:
            steps.append(f"if ({' || '.join(flags[wants(k)] for k in keys)}) {{")
            steps.append(f"  const auto found_ = {call};")
            for index, served in enumerate(map(list(rule.backward).index, keys)):
                steps.append(f"  if (wanted_[{served}]) results_[{served}] = found_[{index}];")
            steps.append("}")

    initializers = ", ".join(f"{a.name}({a.name})" for a in fields)
    parameters = ", ".join(map(cpp.read_only, fields))
    lines = [
        f"struct {name} final : DyGradNode {{",
        f"  {name}({parameters}){f' : {initializers}' if fields else ''} {{}}",
        f'  const char* name() const override {{ return "{rule.name}"; }}',
        "  void backward(std::span<const Tensor> grads_, std::span<const bool> wanted_,",
        "                std::span<Tensor> results_) override {",
        *(f"    {step}" for step in steps),
        "  }",
        *(f"  const {cpp.TYPES[a.type]} {a.name};" for a in fields),
        "};",
    ]
    return "\n".join(lines)


def _attach_node(book: RuleBook, rule: Rule) -> list[str]:
    types = {argument.name: argument.type for argument in rule.arguments}
    results = _results(rule)

    def for_each(name: str, action: str) -> str:
        if types.get(name) is Type.TENSORS:
            return f"for (const Tensor& item_ : {name}) node_->{action.format('item_')};"
        return f"node_->{action.format(results.get(name, name))};"

    fields = [a for a in _kept(rule) if not a.type.is_input]
    lines = [f"const NewNode node_(new {_node_name(rule)}({names_of(fields)}));"]
    lines += [for_each(name, "add_input({})") for name in rule.backward]
    lines += [for_each(name, "add_output({})") for name in rule.outputs]
    edges = list(rule.backward)
    for name in (a.name for a in _kept(rule) if a.type.is_input):
        readers = _readers(book, rule, name)
        if not readers:
            lines.append(for_each(name, "save_shape({})"))
            continue
        needed = " || ".join(f"node_->reaches({edges.index(key)})" for key in readers)
        save = for_each(name, f'{"save_output" if name in results else "save"}({{}}, "{name}")')
        users = [f for f in rule.backward.values() if name in {a.name for a in f.arguments}]
        spare = for_each(name, "save_shape({})") if len(users) > len(readers) else "node_->skip();"
        always = len(readers) == len(edges)
        lines.append(save if always else f"if ({needed}) {save} else {spare}")
    return [*lines, f"if (lazy::engaged) lazy::describe(*node_, {_lazy_call(rule, 'result_')});"]


def _ad_function(book: RuleBook, rule: Rule) -> str:
    tracked = f"needs_node({', '.join(rule.differentiable)})"
    api = f"api_{rule.name}({names_of(rule.arguments)})"
    composite = (
        [f"{_call(rule.infer)};", f"return {_call(rule.composite)};"] if rule.composite else []
    )
    if rule.backward:
        lines = [f"auto result_ = {api};"]
        if rule.strides:
            lines.append(f"mark_view(result_, {rule.arguments[0].name});")
        floating = " && is_float(result_->dtype)" if len(rule.outputs) == 1 else ""
        lines += [f"if ({tracked}{floating}) {{", *(f"  {x}" for x in _attach_node(book, rule))]
        lines += ["}", "return result_;"]
    elif not (rule.has_kernel or rule.strides):
        lines = composite
    elif rule.differentiable:
        lines = [f"if (!{tracked}) return {api};", *composite]
    else:
        lines = [f"return {api};"]
    return _define(_signature(rule, rule.name), lines)


def _in_place(book: RuleBook, rule: Rule) -> str:
    target = rule.arguments[0].name

    def protected(argument: Argument) -> str:
        saved = not rule.backward or _readers(book, rule, argument.name)
        is_tensor = argument.type in (Type.TENSOR, Type.MASK)
        return f"safe_to_save({argument.name}, {target})" if saved and is_tensor else argument.name

    lines = [
        f"const TensorType type_ = {_call(rule.infer)};",
        f"check_in_place({target}, type_.shape, type_.dtype);",
    ]
    through_copy = (
        f"return copy_into({target}, {rule.name}({', '.join(map(protected, rule.arguments))}));"
    )
    obstacles = [f"needs_node({names_of(rule.inputs)})"]
    if rule.is_elementwise:
        run = _run_loops(rule, target, f"safe_to_read({{}}, {target})", "InPlace")
    elif rule.overwrites:
        obstacles += [f"may_overlap(*{a.name}, *{target})" for a in rule.inputs[1:]]
        run = [f"const Tensor& result_ = {target};", *_run_kernel(rule, "Overwriting")]
    else:
        return _define(_signature(rule, f"{rule.name}_"), [*lines, through_copy])
    lines += [
        f"if ({' || '.join(obstacles)}) {through_copy}",
        f"check_writable({target}, false);",
        f"bump_version({target});",
        "{",
        *(f"  {line}" for line in run),
        "}",
        f"return {target};",
    ]
    return _define(_signature(rule, f"{rule.name}_"), lines)
