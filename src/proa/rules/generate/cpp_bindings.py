"""Prints the ways into the C++ ops: Python entry points, and kernel calls for the runtime."""

from __future__ import annotations

import ast
import json
from collections.abc import Iterator

from proa.rules.generate import cpp_formula as cpp
from proa.rules.schema import Argument, Rule, RuleBook
from proa.rules.types import Type

_CONVERTERS = {
    Type.TENSOR: "as_operand",
    Type.MASK: "as_operand",
    Type.OPTIONAL: "as_optional_tensor",
    Type.TENSORS: "as_tensors",
    Type.INT: "as_int",
    Type.DIMS: "as_dims",
    Type.FLOAT: "as_float",
    Type.BOOL: "as_bool",
    Type.STR: "as_string",
    Type.DTYPE: "as_dtype",
    Type.SCALAR: "as_scalar",
}
_ARRAYS = {
    Type.TENSOR: "const Array&",
    Type.OPTIONAL: "const Array*",
    Type.TENSORS: "const std::vector<Array>&",
}
COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
UNARY_OPERATORS = {"neg": "negative", "abs": "absolute", "invert": "invert"}
_BINARY_SLOTS = {
    "sub": "subtract",
    "mul": "multiply",
    "truediv": "true_divide",
    "floordiv": "floor_divide",
    "mod": "remainder",
    "pow": "power",
    "matmul": "matrix_multiply",
}

_ENTRIES = """\
#include "generated/ops.h"
#include "ops/formula.h"
#include "python/convert.h"
#include "python/entry.h"

namespace proa {{
namespace {{

using formula::operator""_i;

{entries}

PyObject* compare(PyObject* left, PyObject* right, int comparison) {{
  switch (comparison) {{
{comparisons}
  }}
  return Py_NewRef(Py_NotImplemented);
}}

}}  // namespace

std::vector<PyMethodDef> op_functions() {{
  return {{
      fast_method("copy_", as_function<copy_entry>, nullptr),
{functions}
  }};
}}

std::vector<PyMethodDef> op_methods() {{
  return {{
{methods}
  }};
}}

std::vector<PyType_Slot> operator_slots() {{
  return {{
      {{Py_tp_richcompare, reinterpret_cast<void*>(compare)}},
{slots}
  }};
}}

}}  // namespace proa
"""

_KERNELS = """\
#pragma once

#include <string>
#include <vector>

#include "core/array.h"

namespace proa::kernels {{

{declarations}

}}  // namespace proa::kernels
"""

_KERNEL_CALLS = """\
#include "core/error.h"
#include "generated/kernels.h"
#include "generated/loops.h"
#include "kernels/elementwise.h"
#include "ops/kernel_call.h"
#include "ops/support.h"
#include "python/convert.h"

namespace proa {{

KernelCall bind_kernel(std::string_view op_, PyObject* parameters_, DType promoted_) {{
  const auto parameter_ = [&](Py_ssize_t index) {{
    PyObject* value = PyTuple_GetItem(parameters_, index);
    return value ? value : throw PythonError();
  }};
{cases}
  fail(ErrorKind::ValueError, op_, " has no kernel");
}}

}}  // namespace proa
"""


def entry_names(rule: Rule) -> list[str]:
    return [rule.name, f"{rule.name}_"] if rule.has_in_place else [rule.name]


def method_names(rule: Rule) -> list[str]:
    forms = {"method": rule.name, "inplace": f"{rule.name}_"}
    return [name for form, name in forms.items() if form in rule.forms]


def spreads_sizes(rule: Rule) -> bool:
    return [argument.type for argument in rule.arguments] == [Type.TENSOR, Type.DIMS]


def entries_source(book: RuleBook) -> str:
    rules = book.rules.values()

    def table(form: str, pairs: list[tuple[Rule, str]]) -> str:
        return "\n".join(
            f'      fast_method("{name}", as_{form}<entry_{name}>, {_doc(rule, name, form)}),'
            for rule, name in pairs
        )

    return _ENTRIES.format(
        entries="\n\n".join(_entry(rule, name) for rule in rules for name in entry_names(rule)),
        comparisons="\n".join(
            f"    case Py_{rule.operator.upper()}:"
            f" return as_binary<entry_{rule.name}>(left, right);"
            for rule in rules
            if rule.operator and rule.operator in COMPARISONS
        ),
        functions=table("function", [(r, name) for r in rules for name in entry_names(r)]),
        methods=table("method", [(r, name) for r in rules for name in method_names(r)]),
        slots="\n".join(
            f"      {{Py_nb_{slot}, reinterpret_cast<void*>({function})}},"
            for rule in rules
            for slot, function in _slots(rule)
        ),
    )


def _doc(rule: Rule, name: str, form: str) -> str:
    """A docstring that starts with a signature, in the form that `inspect` reads."""
    shown = [a.name + (f"={ast.unparse(a.default)}" if a.default else "") for a in rule.arguments]
    if form == "method":
        shown[0] = "$self"
    text = rule.doc if name == rule.name else f"`{rule.name}`, in place."
    return json.dumps(f"{name}({', '.join(shown)})\n--\n\n{text}")


def _entry(rule: Rule, name: str) -> str:
    def converted(index: int, argument: Argument) -> str:
        is_target = index == 0 and name != rule.name
        converter = "as_tensor" if is_target else _CONVERTERS[argument.type]
        given = f'{converter}(given_[{index}], "{argument.name}")'
        if argument.default:
            given = f"given_[{index}] ? {given} : {cpp.expression(argument.default)}"
        return f"  {cpp.TYPES[argument.type]} {argument.name} = {given};"

    def role(index: int, argument: Argument) -> str:
        if not argument.type.is_input:
            return "Setting"
        if index == 0 and name != rule.name:
            return "Target"
        return "Visitor" if rule.kind == "random" else "Operand"

    parameters = ", ".join(
        f'{{"{a.name}", {json.dumps(not a.default)}, Role::{role(index, a)}}}'
        for index, a in enumerate(rule.arguments)
    )
    passed = ", ".join(f"std::move({a.name})" for a in rule.arguments)
    lines = [
        f"PyObject* invoke_{name}(PyObject* const* given_) {{",
        *(converted(index, argument) for index, argument in enumerate(rule.arguments)),
        f"  return to_python(ad::{name}({passed}));",
        "}",
        f"constexpr Parameter parameters_{name}[] = {{{parameters}}};",
        f"static_assert(std::size(parameters_{name}) <= kMaxArguments);",
        f'constexpr OpEntry entry_{name} = {{"{name}", parameters_{name},'
        f" {json.dumps(spreads_sizes(rule))}, invoke_{name}}};",
    ]
    return "\n".join(lines)


def _slots(rule: Rule) -> Iterator[tuple[str, str]]:
    if rule.operator is None or rule.operator in COMPARISONS:
        return
    if rule.operator in UNARY_OPERATORS:
        yield UNARY_OPERATORS[rule.operator], f"as_unary<entry_{rule.name}>"
        return
    slot = _BINARY_SLOTS.get(rule.operator, rule.operator)
    adapter = "as_power" if slot == "power" else "as_binary"
    yield slot, f"{adapter}<entry_{rule.name}>"
    if rule.has_in_place:
        yield f"inplace_{slot}", f"{adapter}<entry_{rule.name}_>"


def kernels_header(book: RuleBook) -> str:
    def declaration(rule: Rule) -> str:
        arguments = [
            f"{_ARRAYS[a.type]} {a.name}" if a.type.is_input else cpp.read_only(a)
            for a in rule.arguments
        ]
        results = ("result",) if len(rule.outputs) == 1 else rule.outputs
        arguments += [f"const Array& {name}" for name in results]
        return f"void {rule.kernel}({', '.join(arguments)});"

    rules = [rule for rule in book.rules.values() if rule.kernel]
    return _KERNELS.format(declarations="\n".join(map(declaration, rules)))


def kernel_calls_source(book: RuleBook) -> str:
    rules = [rule for rule in book.rules.values() if rule.has_kernel]
    return _KERNEL_CALLS.format(cases="\n".join(map(_kernel_call, rules)))


def _kernel_call(rule: Rule) -> str:
    captures = [
        f'{a.name} = {_CONVERTERS[a.type]}(parameter_({index}), "{a.name}")'
        for index, a in enumerate(rule.parameters)
    ]

    def passed(argument: Argument) -> str:
        if not argument.type.is_input:
            boxed = f"address_of(scalar_array({argument.name}))"
            return boxed if rule.is_elementwise else argument.name
        if argument.type is Type.TENSORS:
            return "arrays_of(inputs_)"
        is_pointer = rule.is_elementwise or argument.type is Type.OPTIONAL
        return f"{'' if is_pointer else '*'}inputs_[{rule.inputs.index(argument)}]"

    arguments = ", ".join(map(passed, rule.arguments))
    results = ", ".join(f"*results_[{index}]" for index in range(len(rule.outputs)))
    if rule.is_elementwise:
        captures.append("promoted_")
        call = (
            f"run_elementwise(kernels::loops::{rule.name}, promoted_, {{{arguments}}}, {results})"
        )
    else:
        call = f"{rule.kernel}({arguments}, {results})"
    return (
        f'  if (op_ == "{rule.name}") {{\n'
        f"    return [{', '.join(captures)}](Arrays inputs_, Arrays results_) {{\n"
        f"      kernels::{call};\n    }};\n  }}"
    )
