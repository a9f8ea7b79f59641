import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score
from sklearn.utils.estimator_checks import check_estimator

from distbench import CardClassifier, InputError


def make_applicants(seed, size=2000):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "months": rng.choice([-8, -8, -8, *range(24)], size),
            "home": rng.choice(np.array(["own", "rent", "other", None]), size),
        }
    )
    logit = np.where(X.months < 0, -3, 1 - X.months / 8) + (X.home == "rent") - 1
    return X, np.where(rng.logistic(size=size) < logit, "bad", "good"), logit


def test_passes_scikit_learn_estimator_checks():
    check_estimator(CardClassifier(max_lines=3, alpha=1), on_skip=None)


def test_auc_is_near_optimal_and_special_code_is_detected():
    X, y, _ = make_applicants(0)
    model = CardClassifier(max_lines=8, monotone={"months": "decreasing"}).fit(X, y)
    assert model.card_.size <= 8 and "months is -8" in model.card_.text()
    X, y, logit = make_applicants(1)
    probability = model.predict_proba(X)[:, list(model.classes_).index("bad")]
    assert roc_auc_score(y == "bad", probability) > roc_auc_score(y == "bad", logit) - 0.02
    assert probability.mean() == pytest.approx((y == "bad").mean(), abs=0.03)
    assert not CardClassifier(alpha=1, special=[]).fit(X, y).card_.special


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"max_lines": 1}, "max_lines"),
        ({"monotone": {"home": 1}}, "has no order"),
        ({"monotone": {"month": 1}}, "months"),
    ],
)
def test_invalid_setting_raises_input_error(settings, message):
    with pytest.raises(InputError, match=message):
        CardClassifier(**settings).fit(*make_applicants(0)[:2])
