"""Converts a target column to booleans, inferring the positive label if none is configured."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from distbench.core.errors import InputError
from distbench.core.values import FLAG_VALUES
from distbench.data.roles.column_types import to_categories
from distbench.data.roles.decisions import OpenDecision, Resolution

TRUE_LABELS = frozenset(word for word, side in FLAG_VALUES.items() if side)
FALSE_LABELS = frozenset({*FLAG_VALUES, "-1"} - TRUE_LABELS)
_MAX_POSITIVE_SHARE = 0.6


@dataclass(frozen=True, eq=False)
class ParsedLabels:
    y: np.ndarray
    is_labelled: np.ndarray  # bool: False where the label is missing
    positive: str
    notes: list[str]
    open_decisions: list[OpenDecision]


def normalize_label(label: object) -> str:
    """Return a key for `label` that ignores case, padding and quotes, and equates 1 and 1.0."""
    text = unicodedata.normalize("NFKC", str(label))
    text = " ".join(text.strip().strip("'\"").casefold().split())
    if integer_match := re.fullmatch(r"\+?(-?\d+)([.,]0*)?", text):
        return str(int(integer_match[1]))
    return text


def read_labels(name: str, column: pd.Series, positive: Sequence[object]) -> ParsedLabels:
    """Convert the target `column`, called `name`, to booleans that are True for `positive`.

    If `positive` is empty, the positive label is inferred. Raises InputError if the labels do not
    define two classes.
    """
    categories = to_categories(column)
    codes, levels = categories.cat.codes.to_numpy(), categories.cat.categories.tolist()
    keys = [normalize_label(level) for level in levels]
    counts: Counter[str] = Counter()
    display_names: dict[str, str] = {}
    level_counts = np.bincount(codes[codes >= 0], minlength=len(levels)).tolist()
    for count, key, level in sorted(zip(level_counts, keys, levels, strict=True)):
        counts[key] += count
        display_names[key] = key if re.fullmatch(r"-?\d+", key) else level
    label_summary = ", ".join(
        f"{display_names[key]!r} ({count:,})" for key, count in counts.most_common(6)
    )
    label_summary += ", ..." if len(counts) > 6 else ""

    if len(counts) < 2:
        content = f"only {label_summary}" if counts else "no labels"
        raise InputError(f"The target {name!r} holds {content}. It needs two different labels.")
    for code, position in ((codes[0], "first"), (codes[-1], "last")):
        if len(counts) == 3 and code >= 0 and counts[keys[code]] == 1 and len(codes) >= 20:
            raise InputError(
                f"The target {name!r} has a third label, {levels[code]!r}, in its {position} row "
                "alone. Remove that row if it holds units or totals, or correct the label."
            )
    positive_keys = [_match_label(name, label, counts, label_summary) for label in positive]
    positive_keys = list(dict.fromkeys(positive_keys))
    if not positive_keys:
        positive_keys = [_infer_positive_label(name, counts, label_summary)]
    if len(positive_keys) == len(counts):
        raise InputError(
            f"Every label of {name!r} is `positive`. Leave one for the negatives.",
            config_keys=["positive"],
        )
    positive_name = " or ".join(display_names[key] for key in positive_keys)
    notes, decisions = [], []
    if len(counts) > 2:
        # Many labels are not listed: if the target is a column of names or amounts by mistake, its
        # values must not reach the manifest.
        labels = f": {label_summary}" if len(counts) <= 20 else ""
        notes.append(
            f"{name!r} has {len(counts):,} labels{labels}. "
            f"All but {positive_name!r} count as negative."
        )
    share = sum(counts[key] for key in positive_keys) / counts.total()
    if share > _MAX_POSITIVE_SHARE and not positive:
        (negative_name,) = (display_names[key] for key in counts if key not in positive_keys)
        finding = (
            f"{share:.0%} of the rows are positive ({name!r} is {positive_name!r}), so the "
            "label looks inverted."
        )
        resolutions = (
            Resolution("positive", negative_name, "the cases to catch are the rare ones"),
            Resolution("positive", positive_name, "they are the common ones"),
        )
        decisions.append(OpenDecision("label", name, finding, resolutions))
    y = np.append(np.isin(keys, positive_keys), False)[codes]
    return ParsedLabels(y, codes >= 0, positive_name, notes, decisions)


def _match_label(name: str, label: object, counts: Counter[str], label_summary: str) -> str:
    """Return the key in `counts` that equals the configured `label`, or is a boolean synonym."""
    key = normalize_label(label)
    if key in counts:
        return key
    # YAML reads an unquoted yes as true, and a spreadsheet turns true into 1.
    synonyms = [
        other
        for synonym_set in (TRUE_LABELS, FALSE_LABELS)
        if key in synonym_set
        for other in counts
        if other in synonym_set
    ]
    if len(synonyms) != 1:
        raise InputError(
            f"The target {name!r} never holds {label!r}. Set `positive` to one of {label_summary}.",
            config_keys=["positive"],
        )
    return synonyms[0]


def _infer_positive_label(name: str, counts: Counter[str], label_summary: str) -> str:
    """Return the true-like label of a boolean pair, or else the minority label."""
    if len(counts) > 2:
        raise InputError(
            f"The target {name!r} has {len(counts):,} labels: {label_summary}. "
            "Set `positive` to the one to catch, and the others count as negative.",
            config_keys=["positive"],
        )
    (majority, majority_count), (minority, minority_count) = counts.most_common()
    if majority in TRUE_LABELS and minority in FALSE_LABELS:
        return majority
    if majority_count == minority_count and not (
        minority in TRUE_LABELS and majority in FALSE_LABELS
    ):
        raise InputError(
            f"The labels of {name!r} are equally common: {label_summary}. "
            "Set `positive` to one of them.",
            config_keys=["positive"],
        )
    return minority
