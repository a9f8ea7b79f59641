import numpy as np
from sklearn.linear_model import LogisticRegression

from distbench.data.synthetic import reference_data


def test_reference_data_follows_documented_logit():
    X, y = reference_data()
    assert X.shape == (40_000, 23)
    model = LogisticRegression().fit(X.assign(pair=X.x2 * X.x3), y)
    expected = [1.3, -1, 0, 0, 0.5, *[0] * 18, 0.8, -1.2]
    np.testing.assert_allclose([*model.coef_[0], *model.intercept_], expected, atol=0.05)


def test_reference_data_is_determined_by_seed():
    first, repeated, other = (reference_data(50, 5, seed)[0] for seed in (0, 0, 1))
    assert first.equals(repeated) and not first.equals(other)
