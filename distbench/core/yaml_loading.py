"""Reads a YAML file within limits on its size, nesting and alias expansion."""

from pathlib import Path
from typing import Any, NamedTuple

import yaml

from distbench.core.errors import InputError

MAX_YAML_BYTES = 1_000_000
MAX_YAML_VALUES = 100_000
MAX_YAML_DEPTH = 50
# Converting an integer takes time quadratic in its length.
_MAX_INTEGER_CHARACTERS = 1000


class _ExpandedSize(NamedTuple):
    """The size of a node after each alias in it is replaced by its anchor's value."""

    value_count: int
    character_count: int
    depth: int


class _LimitedLoader(yaml.SafeLoader):
    """Enforces the limits while parsing, and rejects duplicate keys, which PyYAML overwrites."""

    def __init__(self, content: bytes) -> None:
        super().__init__(content)
        self._sizes: dict[yaml.Node, _ExpandedSize] = {}
        self._depth = self._value_count = self._character_count = self._max_depth = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        event = self.peek_event()
        line = event.start_mark.line + 1
        if isinstance(event, yaml.AliasEvent):
            node = super().compose_node(parent, index)
            if node not in self._sizes:
                raise InputError(f"the alias *{event.anchor} in line {line} contains itself")
            self._add_size(self._sizes[node], line)
            return node
        values_before, characters_before = self._value_count, self._character_count
        outer_max_depth, self._max_depth = self._max_depth, 0
        self._add_size(_ExpandedSize(1, len(getattr(event, "value", "")), 1), line)
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        assert node is not None
        self._sizes[node] = _ExpandedSize(
            self._value_count - values_before,
            self._character_count - characters_before,
            self._max_depth - self._depth,
        )
        self._max_depth = max(self._max_depth, outer_max_depth)
        return node

    def _add_size(self, size: _ExpandedSize, line: int) -> None:
        self._value_count += size.value_count
        self._character_count += size.character_count
        self._max_depth = max(self._max_depth, self._depth + size.depth)
        for count, limit, unit in (
            (self._value_count, MAX_YAML_VALUES, "values"),
            (self._character_count, MAX_YAML_BYTES, "characters"),
            (self._max_depth, MAX_YAML_DEPTH, "levels of nesting"),
        ):
            if count > limit:
                raise InputError(
                    f"line {line} exceeds the limit of {limit:,} {unit}, with aliases expanded"
                )

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node, seen = super().compose_mapping_node(anchor), set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                if key.value in seen:
                    line = key.start_mark.line + 1
                    raise yaml.YAMLError(f"{key.value!r} is given again in line {line}. Keep one.")
                seen.add(key.value)
        return node

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        line, type_name = node.start_mark.line + 1, node.tag.rpartition(":")[2]
        if type_name == "int" and len(node.value) > _MAX_INTEGER_CHARACTERS:
            raise InputError(
                f"the integer in line {line} has over {_MAX_INTEGER_CHARACTERS:,} characters"
            )
        try:
            return super().construct_object(node, deep)
        # PyYAML lets the errors of its conversions through, as for the date 2024-09-31.
        except ValueError, LookupError, AttributeError, OverflowError, TypeError:
            raise yaml.YAMLError(
                f"{str(node.value)[:40]!r} in line {line} is not a valid {type_name}. "
                "Correct it, or quote it if it is text."
            ) from None


def read_yaml(path: Path, description: str) -> Any:
    """Return the YAML document in `path`. `description`, such as "config", names it in errors.

    Raises InputError if the file is unreadable, is not valid YAML or exceeds a limit.
    """
    try:
        with path.open("rb") as file:
            content = file.read(MAX_YAML_BYTES + 1)
        if len(content) > MAX_YAML_BYTES:
            raise InputError(f"it exceeds the limit of {MAX_YAML_BYTES:,} bytes")
        return yaml.load(content, _LimitedLoader)
    except OSError as error:
        raise InputError(f"Cannot read the {description} {path}: {error.strerror}.") from None
    except InputError as error:
        raise InputError(f"Cannot read the {description} {path}: {error}.") from None
    # The scanner raises the last two for an escape outside Unicode, such as "\UFFFFFFFF".
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        raise InputError(f"{path} is not valid YAML: {error}") from None
