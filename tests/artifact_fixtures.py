"""Random artifacts, boundary-value rows, and a reference scorer independent of the package's."""

import math
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest

from distbench.core.values import to_level
from distbench.model.artifact.runtime import Artifact
from distbench.model.artifact.schema import iter_splits
from distbench.model.artifact.tables import build_lookup_tables
from distbench.model.canonical import compute_document_hash
from distbench.model.inputs import Contract

NUMERIC = ["score", 'a "b" c', "=cmd()"]
CATEGORICAL = ["it's", "<script>"]
CUTS = [-1e30, -2.5, 0.0, 1e-40, 0.1, 0.30000000000000004, 1.0, 16777217.0, 1e39]
CODES = [-2.5, 0.1, 0.5, 16777217.0]
LEVELS = ["a", "A", "O'Neil", 'say "x"', "yes", "7", "=1+1"]


def attach_hash(document):
    return {**document, "hash": compute_document_hash(document)}


def make_random_document(
    seed, depth=2, mode="interpolated", precision="float64", missing="learned", credit=False
):
    """Return a random artifact document. `credit` adds special codes, spans and `points`."""
    rng = np.random.default_rng(seed)

    def make_node(remaining_depth):
        if remaining_depth == 0 or rng.random() < 0.1:
            return int(rng.integers(-900, 900))
        name = str(rng.choice(NUMERIC + CATEGORICAL))
        if credit and name in NUMERIC[:2]:
            ends = np.sort(rng.choice(CUTS, 2, replace=False)).tolist()
            span = [None if rng.random() < 0.4 else end for end in ends]
            left = [code for code in CODES if rng.random() < 0.5]
            condition = {"span": None if rng.random() < 0.2 else span, "codes_left": left}
            condition["codes_right"] = [code for code in CODES if code not in left]
        elif name in NUMERIC:
            condition = {"threshold": None if rng.random() < 0.1 else float(rng.choice(CUTS))}
        else:
            condition = {"levels": [text for text in LEVELS if rng.random() < 0.3]}
        return {
            "input": name,
            **condition,
            "missing_left": bool(rng.random() < 0.5),
            "left_ppm": int(rng.integers(0, 1_000_001)),
            "left": make_node(remaining_depth - 1),
            "right": make_node(remaining_depth - 1),
        }

    def draw_increasing(low, high, count):
        return np.sort(low + rng.choice(high - low, count, replace=False)).tolist()

    trees = [make_node(depth) for _ in range(rng.integers(1, 25))]
    used = {split["input"] for split in iter_splits(trees)}
    inputs = [
        {"name": name, "type": kind, "reason": f"{name} is high", "monotone": 0}
        for kind, names in (("numeric", NUMERIC), ("categorical", CATEGORICAL))
        for name in names
        if name in used
    ]
    document = {
        "format": "distbench-whitebox",
        "format_version": 1,
        "columns": NUMERIC + CATEGORICAL,
        "inputs": inputs,
        "precision": precision,
        "missing": missing,
        "scale": 1000,
        "baseline": build_lookup_tables(trees, precision).base,
        "trees": trees,
        "calibration": {
            "mode": mode,
            "scores": draw_increasing(-3000, 3000, 7),
            "ppm": draw_increasing(0, 10**6, 7),
        },
        "bands": {
            "edges": draw_increasing(-2000, 2000, 4),
            "below_ppm": draw_increasing(0, 10**6, 4),
        },
        "provenance": {},
    }
    if credit:
        contract = Contract.from_types({entry["name"]: entry["type"] for entry in inputs})
        document |= {"format_version": 2, "contract": contract.to_json()}
        document["points"] = {"base": 600, "odds": 50, "pdo": 20}
        document["calibration"]["scores"].reverse()
        document["bands"]["edges"].reverse()
        for entry in inputs:
            entry["special_reasons"] = {"0.5": "It's a half"}
    return attach_hash(document)


def make_boundary_rows(seed, size=120):
    """Return rows with values at, and one ULP beside, each threshold and float32 rounding edge."""
    rng = np.random.default_rng(seed)
    centres = [*CUTS, *CODES]
    for cut in np.float32(CUTS[:-1]):
        for towards in np.float32([-np.inf, np.inf]):
            centres.append((float(cut) + float(np.nextafter(cut, towards))) / 2)
    numbers = [math.nextafter(c, to) for c in centres for to in (-math.inf, c, math.inf)]
    numbers += [math.nan] * 8 + [math.inf, -math.inf, -0.0] + CODES * 4
    texts = np.array([*LEVELS, "unseen", " a ", "YES", "?", "", None], dtype=object)
    return pd.DataFrame(
        {name: rng.choice(numbers, size) for name in NUMERIC}
        | {name: rng.choice(texts, size) for name in CATEGORICAL}
    )


def score_by_specification(document, row):
    """Return the outputs of `document` for `row`, computed as docs/artifact.md specifies."""
    score = 0
    for node in document["trees"]:
        while isinstance(node, dict):
            value = row[node["input"]]
            if to_level(value) is None:
                left = node["missing_left"]
            elif "levels" in node:
                left = to_level(value) in node["levels"]
            else:
                cast = np.dtype(document["precision"]).type
                with np.errstate(over="ignore"):
                    value = float(cast(value))
                if "threshold" in node:
                    left = node["threshold"] is None or value <= node["threshold"]
                elif value in map(cast, node["codes_left"] + node["codes_right"]):
                    left = value in map(cast, node["codes_left"])
                else:
                    low, high = node["span"] or (0, 0)
                    left = (low is None or low < value) and (high is None or value <= high)
            node = node["left" if left else "right"]
        score += node
    knots, ppm = document["calibration"]["scores"], document["calibration"]["ppm"]
    sign = -1 if "points" in document else 1
    knot_index = max(
        [0, *(index for index, knot in enumerate(knots) if sign * knot <= sign * score)]
    )
    probability = ppm[knot_index]
    if (
        document["calibration"]["mode"] == "interpolated"
        and sign * knots[0] <= sign * score < sign * knots[-1]
    ):
        share = Fraction(score - knots[knot_index], knots[knot_index + 1] - knots[knot_index])
        probability += math.floor(share * (ppm[knot_index + 1] - ppm[knot_index]))
    return {
        "score": score,
        "probability_ppm": probability,
        "probability": probability / 1e6,
        "band": 1 + sum(sign * score >= sign * edge for edge in document["bands"]["edges"]),
    }


@pytest.fixture
def make_artifact():
    return lambda *args, **options: Artifact.from_document(make_random_document(*args, **options))


@pytest.fixture
def make_rows():
    return make_boundary_rows


@pytest.fixture
def oracle():
    return score_by_specification
