"""Reads users' YAML files, within limits that no file of settings or rules comes near."""

import re
from collections import Counter
from collections.abc import Callable
from importlib.resources.abc import Traversable
from typing import Any

import yaml

from flowdro.base.errors import InputError
from flowdro.base.files import reread_if_stale

MAX_DEPTH = 50
# Each alias counts as all that it stands for.
MAX_VALUES = 1_000_000


class LimitedComposer(yaml.composer.Composer):
    """A loader's first base, which refuses deep nesting and aliases that multiply the content."""

    check_event: Callable[..., bool]

    def __init__(self, stream: bytes | str) -> None:
        super().__init__(stream)  # type: ignore[call-arg]
        self._depth = 0
        self._sizes: dict[yaml.Node, tuple[int, int]] = {}

    def compose_node(self, parent: yaml.Node | None, index: Any) -> Any:
        is_alias = self.check_event(yaml.AliasEvent)
        self._depth += 1
        _check_limits(1, self._depth)
        node = super().compose_node(parent, index)
        self._depth -= 1
        if not is_alias:
            self._sizes[node] = self._measure(node)
        elif node not in self._sizes:
            raise yaml.YAMLError("an alias stands inside its own anchor. Write the value out.")
        return node

    def _measure(self, node: yaml.Node) -> tuple[int, int]:
        """How many values a node stands for, and how deeply they nest."""
        children = [] if isinstance(node, yaml.ScalarNode) else node.value
        if isinstance(node, yaml.MappingNode):
            children = [child for pair in node.value for child in pair]
        values = 1 + sum(self._sizes[child][0] for child in children)
        depth = 1 + max((self._sizes[child][1] for child in children), default=0)
        _check_limits(values, depth)
        return values, depth


def _check_limits(values: int, depth: int) -> None:
    if depth > MAX_DEPTH:
        raise yaml.YAMLError(f"it nests over {MAX_DEPTH} levels deep. Flatten it.")
    if values > MAX_VALUES:
        raise yaml.YAMLError(f"with its aliases it holds over {MAX_VALUES:,} values. Shorten it.")


class _StrictLoader(LimitedComposer, yaml.SafeLoader):
    """Refuses a repeated key, of which YAML would silently keep the last."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        for name, count in Counter(str(key.value) for key, _ in node.value).items():
            if count > 1:
                raise yaml.YAMLError(f"the key {name!r} appears twice. Keep one.")
        return super().construct_mapping(node, deep)

    def construct_yaml_int(self, node: yaml.ScalarNode) -> Any:
        # YAML 1.1 reads a time of 2:00:00 as the number 7200, and an account 0123 as 83.
        misread = ":" in node.value or re.fullmatch(r"0\d+", node.value)
        return node.value if misread else super().construct_yaml_int(node)


_StrictLoader.add_constructor("tag:yaml.org,2002:int", _StrictLoader.construct_yaml_int)


def read_yaml(file: Traversable) -> dict[str, Any]:
    """The keys and values of a file."""
    try:
        # Given bytes, the parser finds the encoding from the byte-order mark.
        settings = yaml.load(reread_if_stale(file.read_bytes), _StrictLoader)
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}.") from error
    except yaml.YAMLError as error:
        raise InputError(
            f"{file} is not valid YAML in UTF-8: {' '.join(str(error).split())}"
        ) from error
    if not isinstance(settings, dict | None):
        raise InputError(f"{file} must hold keys and values, as in 'radius: 1'.")
    return settings or {}
