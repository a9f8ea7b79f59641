from dataclasses import replace

import numpy as np
import pandas as pd

from distbench.core.values import SourceMetadata, ValueFormat
from distbench.learners.card.learner import CardLearner


def test_weighted_rules_match_card_scores_and_are_monotone(make_rows):
    rng = np.random.default_rng(0)
    months = rng.choice([-9, -8, *range(24)], 3000).astype(float)
    y = rng.random(3000) < np.where(months == -8, 0.8, 0.05 + abs(months - 8) / 40)
    origin = SourceMetadata({"months": ValueFormat(special=(-9.0, -8.0))})
    rows = replace(make_rows({"months": months}, y), origin=origin, monotone={"months": 1})
    learner = CardLearner(max_lines=6)
    card, choice = learner.fit_card(rows, 0), learner.generate(rows, 0)
    assert choice.facts == {"lines": card.size}
    assert np.allclose(choice.model.score(rows.X), card.score(rows.X))
    code_score, *real_scores = choice.model.score(pd.DataFrame({"months": [-8, *range(24)]}))
    assert code_score > real_scores[-1] > real_scores[0] and (np.diff(real_scores) >= 0).all()
