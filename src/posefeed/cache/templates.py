"""Parsing only the parts of an entry's tree in which it differs from the entries read before.

The MetaTensors of a dataset have some hundred nodes each, and often differ in only a file name and a size. Parsing and
walking all those nodes would take several times as long as reading the image.
"""

import json
from typing import Any

from posefeed.cache.unpacking import MAPPINGS, SEQUENCES, prepare

_GAP = ["gap", {}]  # No stored tree holds this text, because none holds a JSON object.


class Template:
    """The text that some trees share, with gaps for the nodes in which they differ.

    Args:
        tree: A tree in which `_GAP` stands for each node that may differ.
    """

    def __init__(self, tree: Any) -> None:
        self._first, *self._pieces = _stored_text(tree).split(_stored_text(_GAP))
        self._prepared = prepare(tree)

    def match(self, text: bytes) -> Any:
        """Return a tree that builds the same sample as the stored `text` does, or None if the text does not fit."""
        if not text.startswith(self._first):
            return None
        position, nodes = len(self._first), []
        for count, piece in enumerate(self._pieces, 1):
            end = len(text) - len(piece) if count == len(self._pieces) else text.find(piece, position)
            if end < position or not text.startswith(piece, end):
                return None
            try:
                nodes.append(_parse(text[position:end]))
            except ValueError:
                return None
            position = end + len(piece)
        return ["filled", self._prepared, nodes] if position == len(text) else None


class TreeParser:
    """Parses the trees of entries that have the same blocks, and learns a `Template` from them."""

    def __init__(self) -> None:
        self._shared: Any = None
        self._template: Template | None = None
        self._misses = 0

    def parse(self, text: bytes) -> Any:
        """Return a tree for the `text` between the quotes of a header's `sample` field."""
        if self._template and (tree := self._template.match(text)):
            return tree
        tree = _parse(text)
        self._misses += 1
        if self._misses == 1:
            self._shared = tree
        elif self._misses.bit_count() == 1:  # Learn ever more seldom, so that trees with no pattern cost little.
            self._shared = _shared_part(self._shared, tree)
            self._template = Template(self._shared)
        return tree


def _parse(text: bytes) -> Any:
    return json.loads(json.loads(f'"{text.decode()}"'))


def _stored_text(tree: Any) -> bytes:
    """Return the tree as a header holds it: as JSON inside a JSON string, here without that string's quotes."""
    return json.dumps(json.dumps(tree, separators=(",", ":")))[1:-1].encode()


def _shared_part(first: Any, second: Any) -> Any:
    """Return the first tree, with a gap for each node in which the second differs."""
    if repr(first) == repr(second):  # Plain equality would take 1, 1.0 and True for the same.
        return first
    match first, second:
        case ["subtensor", name, tensor, state], ["subtensor", *same, other] if same == [name, tensor]:
            return ["subtensor", name, tensor, _shared_part(state, other)]
        case [str(tag), list(parts)], [other_tag, list(others)] if tag == other_tag and len(parts) == len(others):
            pairs = list(zip(parts, others, strict=True))
            if tag in MAPPINGS and all(part[0] == other[0] for part, other in pairs):
                return [tag, [[part[0], _shared_part(part[1], other[1])] for part, other in pairs]]
            if tag in SEQUENCES and any(type(part) is list for part in parts):
                return [tag, [_shared_part(part, other) for part, other in pairs]]
    return _GAP
