import numpy as np
import pandas as pd
from numpy.testing import assert_allclose

from distbench.training.boosting.inputs import get_category_levels, to_lightgbm_input


def test_only_columns_that_lightgbm_would_misread_are_copied():
    X = pd.DataFrame({"plain": [0, -2.5, np.nan, 7], "odd": [0, -1e-99, np.nan, np.inf]})
    ordinary, extreme = (
        column.to_numpy() for column in to_lightgbm_input(X, get_category_levels(X)).columns
    )
    assert np.shares_memory(ordinary, X["plain"].to_numpy())
    assert_allclose(extreme, [0, -2e-35, np.nan, 1e299], rtol=1e-6)
