"""The YAML of a rule file, with the line of each value."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

import yaml

from proa.rules.schema import Location, RuleError
from proa.rules.syntax import Text

RULE_FOLDER = Path(__file__).parent / "ops"


class Entry:
    """One mapping of the YAML, with the line of each value."""

    def __init__(self, file: str, node: yaml.Node) -> None:
        self.where = Location(file, node.start_mark.line + 1)
        if not isinstance(node, yaml.MappingNode):
            raise RuleError(self.where, "expected a mapping")
        self.nodes: dict[str, yaml.Node] = {}
        self.keys = {key.value: self._locate(key) for key, _ in node.value}
        for key, value in node.value:
            if self.nodes.setdefault(key.value, value) is not value:
                raise RuleError(self._locate(key), f"{key.value} appears twice")

    def _locate(self, node: yaml.Node) -> Location:
        starts_below = getattr(node, "style", None) in ("|", ">")
        return Location(self.where.file, node.start_mark.line + 1 + starts_below)

    def text(self, key: str) -> Text:
        if key not in self.nodes:
            raise RuleError(self.where, f"the rule needs {key}")
        node = self.nodes[key]
        if not isinstance(node, yaml.ScalarNode):
            raise RuleError(self._locate(node), f"{key} must be text")
        return Text(node.value, self._locate(node))

    def word(self, key: str, choices: Iterable[str] | None = None) -> str | None:
        if key not in self.nodes:
            return None
        text = self.text(key)
        if not text.value.isidentifier():
            raise RuleError(text.where, f"{key} must be a name, but is {text.value!r}")
        _check_choice(key, text, choices)
        return text.value

    def words(self, key: str, choices: Iterable[str] | None = None) -> tuple[str, ...] | None:
        if key not in self.nodes:
            return None
        node = self.nodes[key]
        if not isinstance(node, yaml.SequenceNode):
            raise RuleError(self._locate(node), f"{key} must be a list")
        for item in node.value:
            _check_choice(key, Text(item.value, self._locate(item)), choices)
        return tuple(item.value for item in node.value)

    def mapping(self, key: str) -> dict[str, Text]:
        if key not in self.nodes:
            return {}
        inner = Entry(self.where.file, self.nodes[key])
        return {name: inner.text(name) for name in inner.nodes}


def _check_choice(key: str, text: Text, choices: Iterable[str] | None) -> None:
    if choices is not None and text.value not in choices:
        raise RuleError(text.where, f"{key} names {text.value}, not one of {', '.join(choices)}")


def entries(file: Path) -> list[Entry]:
    try:
        root = yaml.compose(file.read_text(encoding="utf-8"), Loader=yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise RuleError(Location(str(file), line), str(error.problem)) from None
    if not isinstance(root, yaml.SequenceNode):
        raise RuleError(Location(str(file), 1), "a rule file is a list of rules")
    return [Entry(str(file), node) for node in root.value]
