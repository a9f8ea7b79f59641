import numpy as np
import pandas as pd

from distbench.data.dataset import Rows
from distbench.metrics.operating_point import flag_alerts
from distbench.model.scorers import Linear, WeightedRules
from distbench.studies.rules.scoring import compute_alert_threshold


def test_float32_storage_flips_no_alert_of_a_model_with_linear_terms():
    frame = pd.DataFrame({"ratio": np.arange(1, 101).repeat(5) / 70})
    model = WeightedRules((), (), linear=(Linear("ratio", 0.3, 0, 9, 0),))
    scores, stored = model.score(frame), model.score(frame.astype("float32"))
    select = Rows(frame, np.zeros(500, bool), np.ones(500), np.zeros(500))
    for percent in range(1, 30):
        threshold = compute_alert_threshold(model, scores, percent / 100, select)
        assert (
            flag_alerts(scores, threshold).sum()
            == flag_alerts(stored, threshold).sum()
            == 5 * percent
        )
