"""Prints the op reference."""

from __future__ import annotations

import ast
from textwrap import indent

from proa.rules.schema import Rule, RuleBook

_HEAD = """\
# Op reference

Generated from `src/proa/rules/ops/`. A *primitive* has no composite: every backend builds on those.
An op with no spelling of its own is reached through a library function, such as `proa.sum`.
"""


def reference_page(book: RuleBook) -> str:
    rules = sorted(book.rules.values(), key=lambda rule: rule.name)
    return "\n".join([_HEAD, *map(_section, rules)])


def _section(rule: Rule) -> str:
    arguments = ", ".join(
        f"{a.type.value} {a.name}" + (f" = {ast.unparse(a.default)}" if a.default else "")
        for a in rule.arguments
    )
    spellings = {
        "function": f"proa.{rule.name}",
        "method": f"Tensor.{rule.name}",
        "inplace": f"Tensor.{rule.name}_",
        "functional": f"nn.functional.{rule.name}",
    }
    tier = "Primitive" if rule.composite is None else "Fused" if rule.has_kernel else "Composite"
    facts = f"{tier}{f', {rule.kind}' if rule.kind else ''}."
    if rule.forms:
        facts += f" Spelled {', '.join(f'`{spellings[form]}`' for form in rule.forms)}."
    formulas = "".join(f"# {key}\n{text.strip()}\n" for key, text in rule.text.items())
    parts = [f"## {rule.name}", f"`{rule.name}({arguments})`", rule.doc, facts]
    return "\n\n".join([*parts, indent(formulas, "    ")] if formulas else [*parts, ""])
