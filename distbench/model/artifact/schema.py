"""The artifact document format, and its validation. Standard library only."""

import math
from collections.abc import Iterable, Iterator, Mapping
from itertools import pairwise
from typing import Any

from distbench.core.errors import InputError
from distbench.model.canonical import compute_document_hash
from distbench.model.inputs import Contract

FORMAT = "distbench-whitebox"
VERSION = 3
MILLION = 1_000_000
MAX_TREES = 2_000
MAX_LINES = 50_000  # for a card; a floor scorecard has about a dozen lines per column
MAX_DEPTH = 8
SIDE_KEYS = ("low", "high")  # of an input's `side_reasons`
# These bounds keep every sum and interpolation within 64 bits.
MAX_LEAF = 10**9
_MAX_SCORE = MAX_LEAF * MAX_TREES

type Node = dict[str, Any] | int  # a split, or a leaf's points

_KEYS = {
    *("format", "format_version", "hash", "columns", "inputs", "precision", "missing", "scale"),
    *("trees", "baseline", "calibration", "bands", "provenance"),
}
_OPTIONAL_KEYS = {"points", "card"}
_SPLIT_KEYS = {"input", "missing_left", "left_ppm", "left", "right"}


def iter_splits(trees: Iterable[Node]) -> Iterator[dict[str, Any]]:
    """Yield every split of `trees`, in preorder."""
    for node in trees:
        if isinstance(node, dict):
            yield node
            yield from iter_splits((node["left"], node["right"]))


def get_split_bounds(split: Mapping[str, Any]) -> tuple[float, float] | None:
    """Return `(low, high)` if a numeric `split` routes `low < value <= high` left, else None."""
    if (span := split.get("span", (None, split.get("threshold")))) is None:
        return None
    return -math.inf if span[0] is None else span[0], math.inf if span[1] is None else span[1]


def get_direction(document: Mapping[str, Any]) -> int:
    """Return 1 if a higher score of `document` is riskier, and -1 if it is safer."""
    return -1 if "points" in document else 1


def to_risk_scale(table: Mapping[str, Any], key: str, sign: int) -> dict[str, Any]:
    """Return `table` with the scores under `key` multiplied by `sign`, so that they ascend."""
    return {**table, key: [sign * score for score in table[key]]}


def make_missing_value_error(name: str) -> InputError:
    """Return the error for a missing value of the input `name` under `missing: reject`."""
    return InputError(
        f"{name!r} has a missing value, which this artifact rejects. "
        "Fill it in, or compile with `missing: learned`."
    )


def validate_document(document: Any) -> None:
    """Raise InputError unless `document` is a well-formed artifact with a matching hash."""
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise InputError(f"This is not a whitebox artifact: its `format` is not {FORMAT!r}.")
    if (version := document.get("format_version")) not in (1, 2, VERSION):
        raise InputError(
            f"The artifact has format version {version!r}, but this "
            f"distbench reads up to version {VERSION}. Use the distbench that wrote it."
        )
    try:
        digest = compute_document_hash(document)
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"The artifact is not plain JSON: {error}.") from None
    if document.get("hash") != digest:
        raise InputError(
            "The artifact does not match its hash: it was changed after it was compiled. "
            "Use the original file."
        )
    keys = _KEYS if version == 1 else _KEYS | {"contract"}
    required = document.keys() - (() if version == 1 else _OPTIONAL_KEYS)
    _require_schema(required == keys, f"its keys must be {', '.join(sorted(keys))}")
    _require_schema(document["precision"] in ("float64", "float32"), "unknown `precision`")
    _require_schema(document["missing"] in ("learned", "reject"), "unknown `missing` policy")
    _require_schema(
        _is_bounded_number(document["scale"]) and document["scale"] > 0, "`scale` must be above 0"
    )
    if "points" in document:
        points = document["points"]
        _require_schema(
            _has_exact_keys(points, "base", "odds", "pdo")
            and all(map(_is_bounded_number, points.values()))
            and min(points["odds"], points["pdo"]) > 0,
            "`points` needs a base, and odds and a pdo above 0",
        )
    _require_schema(_is_bounded_integer(document["baseline"]), "`baseline` must be an integer")
    _require_schema(isinstance(document["provenance"], dict), "`provenance` must be an object")
    input_types = _validate_inputs(document["columns"], document["inputs"], version)
    trees, max_tree_count = document["trees"], MAX_LINES if "card" in document else MAX_TREES
    _require_schema(
        isinstance(trees, list) and len(trees) <= max_tree_count,
        f"at most {max_tree_count} `trees`",
    )
    for tree in trees:
        _check_node(tree, input_types, MAX_DEPTH)
    inputs = read_contract(document).inputs
    for split in iter_splits(trees):
        column = inputs[split["input"]]
        _require_schema(
            all(column.parse_level(text) == text for text in split.get("levels", ())),
            f"a split on {column.name!r} lists a level that no parsed value can equal",
        )
    _check_calibration(document["calibration"], get_direction(document))
    _check_bands(document["bands"], get_direction(document))
    if "card" in document:
        _check_card(document["card"], trees)


def read_contract(document: dict[str, Any]) -> Contract:
    """Return the input contract of `document`. Format version 1 records only the input types."""
    types = {entry["name"]: entry["type"] for entry in document["inputs"]}
    if document["format_version"] == 1:
        return Contract.from_types(types)
    return Contract.from_json(document["contract"], types)


def _validate_inputs(columns: Any, inputs: Any, version: int) -> dict[str, str]:
    """Validate the document's `columns` and `inputs`, and return the type of each input."""
    optional_keys = {"special_reasons", "side_reasons"} if version >= 3 else {"special_reasons"}
    _require_schema(_is_distinct_string_list(columns), "`columns` must be distinct names")
    _require_schema(isinstance(inputs, list), "`inputs` must be a list")
    for entry in inputs:
        _require_schema(
            isinstance(entry, dict)
            and entry.keys() - optional_keys == {"name", "type", "reason", "monotone"}
            and isinstance(texts := entry.get("special_reasons", {}), dict)
            and all(isinstance(text, str) for text in texts.values())
            and entry["name"] in columns
            and entry["type"] in ("numeric", "categorical")
            and isinstance(entry["reason"], str | None)
            and entry["monotone"] in ((-1, 0, 1) if entry["type"] == "numeric" else (0,)),
            "an input needs a name among `columns`, a type, a reason and a direction",
        )
        _require_schema(
            isinstance(side_texts := entry.get("side_reasons", {}), dict)
            and side_texts.keys() <= set(SIDE_KEYS if entry["type"] == "numeric" else ())
            and all(isinstance(text, str) for text in side_texts.values()),
            "`side_reasons` must map `low` or `high` to a text, on a numeric input",
        )
    _require_schema(
        _is_distinct_string_list([entry["name"] for entry in inputs]), "an input is listed twice"
    )
    return {entry["name"]: entry["type"] for entry in inputs}


def _check_node(node: Any, input_types: dict[str, str], remaining_depth: int) -> None:
    """Validate the subtree `node`, which may have at most `remaining_depth` levels of splits."""
    if not isinstance(node, dict):
        _require_schema(
            _is_bounded_integer(node, -MAX_LEAF, MAX_LEAF), "a leaf must be an integer within ±10⁹"
        )
        return
    _require_schema(remaining_depth > 0, f"a tree is deeper than {MAX_DEPTH}")
    name = node.get("input")
    if not isinstance(name, str) or name not in input_types:
        raise _make_schema_error(f"a split reads {name!r}, which is not an input")
    if input_types[name] != "numeric":
        keys, is_valid = ["levels"], _is_distinct_string_list(node.get("levels", ()))
    elif "span" in node:
        keys, is_valid = ["span", "codes_left", "codes_right"], _is_valid_span(node)
    else:
        keys, is_valid = (
            ["threshold"],
            (threshold := node.get("threshold")) is None or _is_finite_float_list([threshold]),
        )
    _require_schema(
        is_valid
        and node.keys() == _SPLIT_KEYS.union(keys)
        and type(node["missing_left"]) is bool
        and _is_bounded_integer(node["left_ppm"], 0, MILLION),
        f"a split on {name!r} needs a valid {', '.join([*keys, *sorted(_SPLIT_KEYS)])}",
    )
    _check_node(node["left"], input_types, remaining_depth - 1)
    _check_node(node["right"], input_types, remaining_depth - 1)


def _check_calibration(table: Any, sign: int) -> None:
    _require_schema(
        _has_exact_keys(table, "mode", "scores", "ppm")
        and table["mode"] in ("step", "interpolated")
        and _is_increasing(table["scores"], 1, sign=sign)
        and _is_increasing(table["ppm"], 0, 0, MILLION)
        and len(table["scores"]) == len(table["ppm"]) > 0,
        "`calibration` needs a mode, scores by rising risk and as many ppm that never fall",
    )


def _check_bands(bands: Any, sign: int) -> None:
    _require_schema(
        _has_exact_keys(bands, "edges", "below_ppm")
        and _is_increasing(bands["edges"], 1, sign=sign)
        and _is_increasing(bands["below_ppm"], 0, 0, MILLION)
        and len(bands["edges"]) == len(bands["below_ppm"]),
        "`bands` needs edges by rising risk, and the share of rows below each",
    )


def _check_card(lines: Any, trees: list[Node]) -> None:
    _require_schema(
        isinstance(lines, list)
        and len(lines) == len(trees) > 0
        and all(_has_exact_keys(line, "rows", "bad_rate", "woe", "iv") for line in lines)
        and all(x is None or _is_bounded_number(x) for line in lines for x in line.values()),
        "`card` needs the rows, bad_rate, woe and iv of each tree",
    )
    _require_schema(
        type(trees[0]) is int
        and all(
            isinstance(tree, dict) and len(list(iter_splits([tree]))) <= 2 for tree in trees[1:]
        )
        and all(split["right"] == 0 for split in iter_splits(trees)),
        "a card's trees must be its base, then lines of one or two splits with 0 on the right",
    )


def _is_bounded_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) <= _MAX_SCORE


def _is_finite_float_list(values: Any) -> bool:
    return isinstance(values, list) and all(type(x) is float and math.isfinite(x) for x in values)


def _is_valid_span(split: Mapping[str, Any]) -> bool:
    span, left, right = split["span"], split.get("codes_left"), split.get("codes_right")
    if not (_is_finite_float_list(left) and _is_finite_float_list(right)) or set(left or ()) & set(
        right or ()
    ):
        return False
    if not isinstance(span, list) or len(span) != 2:
        return span is None
    return _is_finite_float_list([end for end in span if end is not None]) and (
        None in span or span[0] < span[1]
    )


def _has_exact_keys(value: Any, *keys: str) -> bool:
    return isinstance(value, dict) and value.keys() == set(keys)


def _is_distinct_string_list(values: Any) -> bool:
    is_typed_list = isinstance(values, list) and all(isinstance(value, str) for value in values)
    return is_typed_list and len(set(values)) == len(values)


def _is_bounded_integer(value: Any, low: int = -_MAX_SCORE, high: int = _MAX_SCORE) -> bool:
    return type(value) is int and low <= value <= high


def _is_increasing(
    values: Any, min_step: int, low: int = -_MAX_SCORE, high: int = _MAX_SCORE, sign: int = 1
) -> bool:
    """Return whether `values` are integers in [low, high] with `sign * difference >= min_step`."""
    is_typed_list = isinstance(values, list) and all(
        _is_bounded_integer(value, low, high) for value in values
    )
    return is_typed_list and all(
        sign * (later - earlier) >= min_step for earlier, later in pairwise(values)
    )


def _require_schema(is_satisfied: bool, requirement: str) -> None:
    if not is_satisfied:
        raise _make_schema_error(requirement)


def _make_schema_error(requirement: str) -> InputError:
    return InputError(f"The artifact is malformed: {requirement}. Compile it again.")
