import numpy as np
import pandas as pd
import pytest

from distbench.data.roles.assign import assign_roles
from distbench.data.roles.leakage.entities import detect_shared_outcome
from distbench.data.source import Source

ROW_COUNT = 4000


def list_decisions(columns, y, **keys):
    noise = np.random.default_rng(99).random(len(y))
    frame = pd.DataFrame({**columns, "noise": noise, "y": y})
    decisions = assign_roles(frame, Source(frame=frame, target="y", **keys)).open_decisions
    return [(decision.kind, decision.column) for decision in decisions]


def make_customers(customer_count=600):
    """Return each row's customer, and a label that is random per customer."""
    rng = np.random.default_rng(0)
    customer = rng.integers(0, customer_count, ROW_COUNT)
    return customer, (rng.random(customer_count) < 0.15)[customer]


def to_text(codes):
    return [f"C{code}" for code in codes]


@pytest.mark.parametrize("seed", range(5))
def test_sibling_rate_equals_brute_force(seed):
    rng = np.random.default_rng(seed)
    codes = rng.integers(-1, 200, 600)
    y = rng.random(600) < rng.beta(0.1, 0.4, 200)[codes]
    rates = []
    for row in np.flatnonzero(y & (codes >= 0)):
        siblings = (codes == codes[row]) & (np.arange(600) != row)
        if siblings.any():
            rates.append(y[siblings].mean())
    shared = detect_shared_outcome(codes, y, 0.1)
    assert shared.sibling_rate == pytest.approx(np.mean(rates))
    assert shared.base_rate == pytest.approx(y[codes >= 0].mean())


@pytest.mark.parametrize(("row_count", "rate"), [(60, 0.2), (400, 0.03), (3000, 0.1)])
def test_independent_labels_are_never_significant(row_count, rate):
    rng = np.random.default_rng(0)
    for _ in range(100):
        codes, y = rng.integers(0, row_count // 3, row_count), rng.random(row_count) < rate
        assert detect_shared_outcome(codes, y, min_effect=0) is None


def test_a_significant_but_small_effect_is_not_reported():
    rng = np.random.default_rng(0)
    codes = rng.integers(0, 500, 50_000)
    y = rng.random(50_000) < rng.beta(3, 27, 500)[codes]
    assert detect_shared_outcome(codes, y, min_effect=0) is not None
    assert detect_shared_outcome(codes, y, min_effect=0.1) is None


@pytest.mark.parametrize(
    ("name", "convert", "customer_count"),
    [
        ("customer_id", to_text, 600),
        ("customer_id", np.asarray, 600),
        ("patient", to_text, 60),
        ("v7", to_text, 600),
        ("v7", np.asarray, 600),
        ("email", to_text, 4000),
    ],
)
def test_id_is_detected_for_any_name_and_type(name, convert, customer_count):
    customer, y = make_customers(customer_count)
    columns = {name: convert(customer)}
    assert list_decisions(columns, y) == [("entity", name)]
    for key in ("group", "drop", "keep"):
        assert list_decisions(columns, y, **{key: name}) == []
    assert list_decisions(columns, np.random.default_rng(1).permutation(y)) == []


def test_an_entity_attribute_is_not_reported_as_another_entity():
    customer, y = make_customers()
    income = np.random.default_rng(1).integers(100, 99_999, 600)[customer]
    columns = {"income": income, "customer_id": customer}
    assert list_decisions(columns, y) == [("entity", "customer_id")]
    assert list_decisions(columns, y, drop="customer_id") == []


def test_group_resolves_nested_ids_but_not_coarser_ids():
    customer, y = make_customers()
    columns = {"customer_id": customer, "card_id": customer * 3 + np.arange(ROW_COUNT) % 3}
    assert list_decisions(columns, y, group="customer_id") == []
    assert list_decisions(columns, y, group="card_id") == [("entity", "customer_id")]


def test_informative_features_are_not_entities():
    rng = np.random.default_rng(0)
    town, score = rng.integers(0, 200, ROW_COUNT), rng.integers(300, 850, ROW_COUNT)
    status = rng.integers(0, 8, ROW_COUNT)
    for column, risk in [
        ({"town": to_text(town)}, rng.beta(0.5, 3, 200)[town]),
        ({"score": score}, np.where(score < 400, 0.8, 0.02)),
        ({"status_id": status}, np.where(status == 0, 0.8, 0.02)),
    ]:
        assert list_decisions(column, rng.random(ROW_COUNT) < risk) == []
