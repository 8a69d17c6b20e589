"""Inline definitions of the cheap built-in functions, for PoCL 3.0, which its wheel has.

That version leaves each one a call into its library, at several times the cost of a whole loop.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Collection, Iterator

from proa.compiler.opencl import c_type
from proa.rules.dtypes import DType

_HEAD = "extern inline __attribute__((overloadable, always_inline, gnu_inline))"
_FLOATS = {"float": "f", "double": ""}  # with the suffix of the C function
_INTEGERS = ("char", "uchar", "short", "ushort", "int", "uint", "long", "ulong")
_ARITIES = dict.fromkeys(("fabs", "sqrt", "floor", "ceil", "trunc", "rint"), 1)
_ARITIES |= {"fmin": 2, "fmax": 2, "fma": 3}
# As part of a type, or as a macro that may be pasted to one.
_WIDTH = re.compile(r"(?:char|short|int|long|float|double|#define \w+ )(2|4|8|16)\b")


def inline_built_ins(source: str, lacking: Collection[DType]) -> str:
    """Those that `source` may use. Any that is left out still works."""
    words = set(re.findall(r"[a-z]+", source))
    words -= {sign + c_type(dtype) for dtype in lacking for sign in ("", "u")}
    types = [name for name in (*_FLOATS, *_INTEGERS) if name in words or name == "int"]
    widths = [1, *sorted(set(map(int, _WIDTH.findall(source))))]
    found = [_definitions(type_, width, types) for type_ in types for width in widths]
    return "".join(
        f"{_HEAD} {result} {name}({parameters}) {{ {body}; }}\n"
        for result, name, parameters, body in itertools.chain(*found)
        if re.split(r"[^a-z]", name)[0] in words
    )


def _definitions(scalar: str, width: int, types: list[str]) -> Iterator[tuple[str, str, str, str]]:
    n = str(width) if width > 1 else ""
    vector = scalar + n
    lanes = [f".s{lane:x}" for lane in range(width)] if n else [""]
    for other in types:
        cast = f"__builtin_convertvector(a, {vector})" if n else "a"
        yield vector, f"convert_{vector}", f"{other}{n} a", f"return {cast}"
    for name, comparison in (("min", "b < a"), ("max", "a < b")):
        yield vector, name, f"{vector} a, {vector} b", f"return {comparison} ? b : a"
    if scalar in _FLOATS:
        for name, arity in _ARITIES.items():
            names, function = "abc"[:arity], f"__builtin_{name}{_FLOATS[scalar]}"
            calls = [f"{function}({', '.join(x + lane for x in names)})" for lane in lanes]
            parameters = ", ".join(f"{vector} {x}" for x in names)
            yield vector, name, parameters, f"return ({vector})({', '.join(calls)})"
    if not n:
        return
    if scalar == "int":
        yield "int", "any", f"{vector} a", f"return ({' | '.join('a' + x for x in lanes)}) < 0"
    loose = f"typedef {vector} __attribute__((aligned(sizeof({scalar})))) loose"
    for space in ("global", "local", "private"):
        element = f"*({space} loose *)(p + i * {n})"
        place = f"size_t i, {space} {scalar} *p"
        read = place.replace(space, f"const {space}")
        yield vector, f"vload{n}", read, f"{loose}; return {element}"
        yield "void", f"vstore{n}", f"{vector} a, {place}", f"{loose}; {element} = a"
