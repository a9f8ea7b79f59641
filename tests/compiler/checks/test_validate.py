import copy

import numpy as np
import pandas as pd
import pytest

from distbench.compiler.checks.validate import validate
from distbench.compiler.document import add_document_hash, compile_trees
from distbench.model.conditions import Compare
from distbench.model.scorers import Split, Trees
from distbench.studies.whitebox.fitting.training import train_whitebox


@pytest.fixture
def document(reported_selection):
    return copy.deepcopy(reported_selection[0].artifact.document)


@pytest.fixture(scope="module")
def new_loans(loan_factory):
    return loan_factory(1500, seed=9)


def get_checks_with_status(status, *args, **options):
    return [check.number for check in validate(*args, **options) if check.status == status]


def test_valid_artifact_passes_all_checks(document, new_loans):
    assert get_checks_with_status("passed", document, *new_loans) == list(range(1, 12))


def test_a_check_without_its_input_is_skipped(document, new_loans, loans):
    assert get_checks_with_status("skipped", document) == [2, 3, 4, 5, 6, 7]
    assert get_checks_with_status("skipped", document, new_loans[0]) == [5]
    assert get_checks_with_status("skipped", document, new_loans[0][:499], new_loans[1][:499]) == [
        6
    ]
    manual_document = compile_trees(train_whitebox(*loans, trees=5), *loans).document
    assert get_checks_with_status(
        "skipped", add_document_hash(manual_document | {"provenance": {}}), *new_loans
    ) == [3, 8, 9, 10, 11]


def test_check_1_fails_on_edited_or_malformed_file(document, new_loans):
    document["provenance"]["report"]["gini"] = 0.99
    for invalid_document in (document, add_document_hash(document | {"trees": [0.5]}), [], None):
        assert get_checks_with_status("failed", invalid_document, *new_loans) == [1]
        assert get_checks_with_status("passed", invalid_document, *new_loans) == []


def test_check_2_fails_on_incorrect_baseline(document, new_loans):
    document["baseline"] += 1
    assert get_checks_with_status("failed", add_document_hash(document), *new_loans) == [2]


def test_check_3_fails_on_mismatched_float_model(document, new_loans):
    assert get_checks_with_status(
        "failed", document, *new_loans, float_model=train_whitebox(*new_loans, trees=8)
    ) == [3]
    document["trees"][0], document["baseline"] = (
        shift_leaves(document["trees"][0]),
        document["baseline"] + 30,
    )
    assert get_checks_with_status("failed", add_document_hash(document), *new_loans) == [3]


def shift_leaves(node):
    if isinstance(node, int):
        return node + 30
    return node | {"left": shift_leaves(node["left"]), "right": shift_leaves(node["right"])}


def test_check_4_fails_on_empty_band(document, new_loans):
    document["bands"]["edges"].append(10**6)
    document["bands"]["below_ppm"].append(10**6)
    assert get_checks_with_status("failed", add_document_hash(document), *new_loans) == [4]


def test_check_5_fails_on_decreasing_outcome_rates(reported_selection, document, new_loans):
    X, y = new_loans
    band = reported_selection[0].artifact.score(X)["band"].to_numpy()
    assert get_checks_with_status("failed", document, X, ~y) == [5]
    assert get_checks_with_status("failed", document, X, y & (band != 9)) == [5]


def test_check_5_tolerates_sampling_noise_in_rare_weighted_events(
    reported_selection, document, new_loans
):
    X = new_loans[0]
    band = reported_selection[0].artifact.score(X)["band"].to_numpy()
    for seed in range(5):
        y = np.random.default_rng(seed).random(len(X)) < np.where(band == 10, 0.2, 0.02)
        assert 5 in get_checks_with_status("passed", document, X, y, weight=np.where(y, 1, 50))


def test_check_6_fails_on_population_shift(document, new_loans):
    X, y = new_loans
    assert 6 in get_checks_with_status(
        "failed", document, X.assign(**{"debt ratio": X["debt ratio"] + 1}), y
    )


def test_check_7_fails_on_unstable_reasons():
    X = pd.DataFrame(np.random.default_rng(0).uniform(1, 2, (300, 1)), columns=["x"])
    alternating_stumps = (
        Split(Compare("x", "<=", 1 + n / 150), 0.0, (-1.0) ** n) for n in range(150)
    )
    artifact = compile_trees(Trees(tuple(alternating_stumps)), X, X.x > 1.5)
    assert 7 in get_checks_with_status("failed", artifact.document, X)


def test_check_8_fails_on_missing_reason_text(document):
    document["inputs"][0]["reason"] = None
    assert get_checks_with_status("failed", add_document_hash(document)) == [8]


def test_check_9_fails_on_monotonicity_violation_in_one_branch(document, loans):
    (debt,) = (entry for entry in document["inputs"] if entry["monotone"])
    debt["monotone"] = -1
    assert get_checks_with_status("failed", add_document_hash(document)) == [9]

    def build_tree(late):
        sides = (Split(Compare("age", "<=", 40), 0.0, rise) for rise in (1.0, late))
        return Trees((Split(Compare("late", "<=", 0), *sides),))

    assert 9 in get_checks_with_status(
        "passed", compile_trees(build_tree(0.001), *loans, monotone={"age": 1}).document
    )
    assert 9 in get_checks_with_status(
        "failed", compile_trees(build_tree(-0.001), *loans, monotone={"age": 1}).document
    )


@pytest.mark.parametrize(
    ("number", "block", "change", "option"),
    [
        (10, "report", {"floor_gini": 0.99}, "require_floor"),
        (11, "soft_targets", {"used": True, "cross_fitted": False}, "require_selection_hygiene"),
        (11, "parts", {"overlap": 3}, "require_selection_hygiene"),
        (11, "report", {"reads": 2}, "require_selection_hygiene"),
    ],
)
def test_checks_10_and_11_block_only_when_required(number, block, change, option, document):
    document["provenance"][block] |= change
    document = add_document_hash(document)
    assert get_checks_with_status("failed", document) == [number]
    assert not any(check.is_blocking for check in validate(document))
    assert [
        check.number for check in validate(document, **{option: True}) if check.is_blocking
    ] == [number]
    unrecorded = add_document_hash(document | {"provenance": {}})
    assert [
        check.number for check in validate(unrecorded, **{option: True}) if check.is_blocking
    ] == [number]
