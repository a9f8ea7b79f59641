import numpy as np
import pandas as pd
import pytest
from hypothesis import given, strategies as st

from distbench.core.errors import InputError
from distbench.core.values import MISSING_TOKENS, to_level
from distbench.data.roles.assign import assign_roles, to_dataset
from distbench.data.roles.frames import to_feature_frame
from distbench.data.source import Source

ROW_COUNT = 600
rng = np.random.default_rng(0)
BASE_FRAME = pd.DataFrame({"x": rng.normal(size=ROW_COUNT), "y": rng.random(ROW_COUNT) < 0.2})


def assign_frame_roles(frame, target="y", **keys):
    return assign_roles(frame, Source(frame=frame, target=target, **keys))


def test_each_column_is_assigned_its_role(claims):
    frame = claims.assign(w=2.0, live=claims.new.str.upper(), one=1)
    roles = {"date": "filed", "group": "Customer", "amount": "paid", "weight": "w"}
    assignment = assign_frame_roles(frame, "fraud", incumbent="live", drop="city", **roles)
    assert {column.name: (column.type, column.role) for column in assignment.columns} == {
        "claim_id": ("category", "ignored"),
        "filed": ("date", "date"),
        "customer": ("category", "group"),
        "paid": ("number", "amount"),
        "balance": ("number", "feature"),
        "share": ("number", "feature"),
        "city": ("category", "ignored"),
        "code": ("category", "feature"),
        "new": ("flag", "feature"),
        "fraud": ("label", "target"),
        "w": ("number", "weight"),
        "live": ("number", "incumbent"),
        "one": ("number", "ignored"),
    }
    assert list(assignment.dataset.X) == ["paid", "balance", "share", "code", "new"]
    assert {c.name for c in assignment.columns if not c.reason} == {*assignment.dataset.X, "fraud"}
    np.testing.assert_array_equal(assignment.dataset.incumbents["live"], claims.new == "yes")
    np.testing.assert_array_equal(assignment.dataset.amount, claims.paid)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("Kundennummer", rng.permutation(2 * ROW_COUNT)[:ROW_COUNT] + 5000),
        ("AppointmentID", rng.integers(0, 10**9, ROW_COUNT)),
        ("beleg", 4_000_000 + np.arange(ROW_COUNT) * 919 + np.arange(ROW_COUNT) ** 2),
        ("konto", np.random.default_rng(1).integers(10**9, 10**10, ROW_COUNT // 2).repeat(2)),
        ("customer_id", rng.integers(0, 300, ROW_COUNT)),
        ("patient_nbr", rng.integers(0, 10**6, 400)[rng.integers(0, 400, ROW_COUNT)]),
        ("email", [f"{i}@example.com" for i in range(ROW_COUNT)]),
        ("closed", pd.date_range("2024-01-01", periods=ROW_COUNT, freq="h")),
        ("closed", pd.date_range("2024-01-01", periods=20).strftime("%d/%m/%Y").repeat(30)),
        ("close_date", rng.integers(45_000, 45_100, ROW_COUNT)),
        ("same", "a"),
        ("nothing", np.nan),
    ],
)
def test_ids_dates_and_constants_are_not_features(name, values):
    assert list(assign_frame_roles(BASE_FRAME.assign(**{name: values})).dataset.X) == ["x"]


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("paid", rng.choice(10**7, ROW_COUNT, replace=False)),
        ("balance", np.sort(rng.choice(10**6, ROW_COUNT, replace=False))),
        ("price_index", rng.normal(size=ROW_COUNT)),
        ("admission_type_id", rng.integers(1, 9, ROW_COUNT)),
        ("week_number", rng.integers(1, 54, ROW_COUNT)),
        ("DAYS_ID_PUBLISH", -rng.integers(0, 7000, ROW_COUNT)),
        ("turnover", np.random.default_rng(1).lognormal(19, 1, ROW_COUNT).round()),
        ("price_idr", np.random.default_rng(1).integers(10**4, 10**5, ROW_COUNT) * 1000),
        ("id_02", rng.integers(0, 10**6, ROW_COUNT)),
        ("flag", np.where(rng.random(ROW_COUNT) < 0.5, 1, np.nan)),
        ("charges", [" ", *map(str, rng.normal(size=ROW_COUNT - 1).round(4))]),
    ],
)
def test_measurements_with_unique_values_stay_features(name, values):
    assert assign_frame_roles(BASE_FRAME.assign(**{name: values})).dataset.X[name].dtype == float


def test_keep_and_categorical_override_inference():
    frame = BASE_FRAME.assign(
        rank=rng.permutation(ROW_COUNT), shop_id=np.r_[np.nan, rng.integers(0, 200, ROW_COUNT - 1)]
    )
    X = assign_frame_roles(frame, keep="rank", categorical="shop_id").dataset.X
    assert list(X) == ["x", "rank", "shop_id"]
    assert X.shop_id[1] == str(int(frame.shop_id[1]))


@pytest.mark.parametrize(
    "leak",
    [
        BASE_FRAME.y * 3 + rng.random(ROW_COUNT),
        np.where(BASE_FRAME.y, rng.choice(["refunded", "reported"], ROW_COUNT), "closed"),
        np.where(BASE_FRAME.y, rng.random(ROW_COUNT), np.nan),
    ],
)
def test_target_leak_opens_a_decision(leak):
    legitimate_columns = {
        "strong": BASE_FRAME.y * 2 + rng.normal(size=ROW_COUNT),
        "town": rng.integers(0, 90, ROW_COUNT),
    }
    (decision,) = assign_frame_roles(
        BASE_FRAME.assign(leak=leak, **legitimate_columns), categorical="town"
    ).open_decisions
    assert decision.finding.startswith("'leak' alone predicts")


def test_typo_in_numeric_column_is_reported():
    (note,) = assign_frame_roles(
        BASE_FRAME.assign(children=["1O", *map(str, rng.integers(0, 5, ROW_COUNT - 1))])
    ).notes
    assert "'children'" in note and "'1O'" in note


def test_missing_labels_are_rejected_unless_drop_unlabelled():
    frame = BASE_FRAME.assign(y=BASE_FRAME.y.astype(float).mask(BASE_FRAME.index == 4))
    with pytest.raises(InputError, match=r"'y' has no label.*data row 5.*drop_unlabelled"):
        assign_frame_roles(frame)
    dataset = to_dataset(frame, Source(frame=frame, target="y", drop_unlabelled=True))
    assert dataset.row.tolist() == [row for row in range(ROW_COUNT) if row != 4]
    np.testing.assert_array_equal(dataset.X.x, BASE_FRAME.x[dataset.row])
    np.testing.assert_array_equal(dataset.y, BASE_FRAME.y[dataset.row])


def test_missing_role_values_are_filled_and_counted():
    rest = [1] * (ROW_COUNT - 2)
    frame = BASE_FRAME.assign(g=[None, None, *rest], a=[None, -5, *rest], live=[None, None, *rest])
    assignment = assign_frame_roles(frame, group="g", amount="a", incumbent="live")
    assert assignment.dataset.group[:4].tolist() == [1, 2, 0, 0]
    assert (
        assignment.dataset.amount[:3].tolist()
        == assignment.dataset.incumbents["live"][:3].tolist()
        == [0, 0, 1]
    )
    assert sum("in 2 of its rows" in note for note in assignment.notes) == 2


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"target": None}, "Say which column"),
        ({"target": "yy"}, "nearest is 'y'"),
        ({"target": 0}, "1 for the first"),
        ({"drop": "xx"}, "nearest is 'x'"),
        ({"drop": "x"}, "No column is left"),
        ({"amount": "y"}, "cannot be the amount"),
    ],
)
def test_invalid_roles_are_rejected(keys, message):
    with pytest.raises(InputError, match=message):
        assign_frame_roles(BASE_FRAME, **keys)


@pytest.mark.parametrize("invalid_weight", [0, -1, np.nan, np.inf])
def test_weights_must_be_positive_and_finite(invalid_weight):
    with pytest.raises(InputError, match=r"weight 'w' is missing or not above 0.*data row 2"):
        assign_frame_roles(
            BASE_FRAME.assign(w=[1, invalid_weight, *[1] * (ROW_COUNT - 2)]), weight="w"
        )


def test_to_feature_frame_converts_all_columns_without_mutation():
    raw_columns = {
        0: pd.array([1, None], dtype="Int8"),
        "single": np.float32([0.5, np.inf]),
        "flag": [True, False],
        "code": pd.Categorical([10, 9]),
        "mixed": [1.0, "b "],
    }
    frame = pd.DataFrame(raw_columns, index=[7, 7])
    original = frame.copy()
    expected = {
        "0": [1, np.nan],
        "single": [0.5, np.inf],
        "flag": pd.Categorical(["true", "false"]),
        "code": pd.Categorical(["10", "9"]),
        "mixed": pd.Categorical(["1", "b"]),
    }
    pd.testing.assert_frame_equal(to_feature_frame(frame), pd.DataFrame(expected))
    pd.testing.assert_frame_equal(frame, original)
    with pytest.raises(InputError, match="'when' holds dates"):
        to_feature_frame(pd.DataFrame({"when": pd.to_datetime(["2024-01-01"])}))


TEXT_VALUES = st.sampled_from([*MISSING_TOKENS, "Yes", "TRUE", "a", "A", "007"]) | st.text(
    max_size=3
)


@given(st.lists(st.tuples(st.sampled_from(["", " ", "\u00a0", "\n"]), TEXT_VALUES), min_size=1))
def test_categories_equal_scoring_levels(padded_values):
    text = [padding + raw_value + padding for padding, raw_value in padded_values]
    column = to_feature_frame(pd.DataFrame({"c": text})).c
    assert [None if pd.isna(value) else value for value in column] == [to_level(t) for t in text]
    assert list(column.cat.categories) == sorted(set(column.dropna()))


def test_keep_matches_column_names_case_insensitively():
    frame = BASE_FRAME.assign(balance_at=rng.integers(45_000, 45_400, ROW_COUNT))
    assert "balance_at" not in assign_frame_roles(frame).dataset.X
    assert "balance_at" in assign_frame_roles(frame, keep="Balance_At").dataset.X
