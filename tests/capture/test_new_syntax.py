"""Whatever syntax the running Python has is converted, and its reads are guarded."""

import importlib.util
import sys
import textwrap

import pytest

import proa

# Each makes `f(x)` equal to x times SETTINGS[0]["scale"], from that version of Python on.
SOURCES = {
    "annotations": (
        (3, 11),
        """
        def f(x: proa.Tensor) -> proa.Tensor:
            def scaled(y: proa.Tensor, scale: float) -> proa.Tensor:
                return y * scale
            result: proa.Tensor = proa.func.vmap(lambda y: scaled(y, SETTINGS[0]["scale"]))(x)
            return result
        """,
    ),
    "a comprehension's variable stays its own": (
        (3, 11),
        """
        def f(x):
            if x.sum() > 0:
                scales = [x["scale"] for x in SETTINGS]
                x = x * scales[0]
            return x
        """,
    ),
    "type parameters": (
        (3, 12),
        """
        def f[T](x: T) -> T:
            type Scale = float
            def scaled[S](scale: S):
                return x * scale if S is not T else None
            return scaled(SETTINGS[0]["scale"])
        """,
    ),
    "template strings": (
        (3, 14),
        """
        def f(x):
            return x * t"{SETTINGS[0]["scale"]}".values[0]
        """,
    ),
    "exceptions without brackets": (
        (3, 14),
        """
        def f(x):
            try:
                return x * SETTINGS[1]["scale"]
            except KeyError, IndexError:
                return x * SETTINGS[0]["scale"]
        """,
    ),
    "unpacking in comprehensions": (
        (3, 15),
        """
        def f(x):
            merged = {**part for part in SETTINGS}
            return x * [*row for row in [merged.values()]][0]
        """,
    ),
}


@pytest.mark.parametrize(
    "source",
    [pytest.param(x, id=name) for name, (since, x) in SOURCES.items() if sys.version_info >= since],
)
def test_syntax(source, tmp_path):
    path = tmp_path / "new_syntax.py"
    path.write_text('import proa\nSETTINGS = [{"scale": 2.0}]\n' + textwrap.dedent(source))
    module = importlib.util.module_from_spec(
        importlib.util.spec_from_file_location(path.stem, path)
    )
    module.__spec__.loader.exec_module(module)
    compiled = proa.jit.script(module.f)
    assert compiled(proa.ones(2)).tolist() == [2, 2]
    module.SETTINGS[0]["scale"] = 3.0
    assert compiled(proa.ones(2)).tolist() == [3, 3]
