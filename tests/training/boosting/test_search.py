import numpy as np
import pandas as pd

from distbench.training.boosting import search


def test_grouped_folds_prevent_entity_leakage():
    rng = np.random.default_rng(0)
    group = np.repeat(np.arange(60), 8)
    values, y = rng.normal(size=(60, 2))[group], (rng.random(60) < 0.3)[group]

    def compute_best_loss(group):
        result = search.search_hyperparameters(pd.DataFrame(values), y, None, group, 0)
        return min(trial["log_loss"] for trial in result.trials)

    assert compute_best_loss(None) < 0.2 < 0.5 < compute_best_loss(group)


def test_temporal_folds_prevent_overfitting_to_time():
    rng = np.random.default_rng(0)
    day = np.arange(1500)
    y = rng.random(1500) < np.where(day // 50 % 2, 0.4, 0.05)
    X = pd.DataFrame({"season": day * 1.0, "noise": rng.random(1500)})
    dated, shuffled = (
        search.search_hyperparameters(X, y, None, None, 0, date)
        for date in (day.astype("datetime64[D]"), None)
    )
    assert 3 * dated.rounds < shuffled.rounds
