"""Multithreaded results equal single-threaded results."""

import numpy as np
import pytest

import distbench
from distbench.data.dataset import Dataset
from distbench.learners import catalog


@pytest.mark.parametrize("name", ["steered_rules", "frontier"])
def test_thread_count_does_not_change_the_model(name, monkeypatch):
    X, y = distbench.reference_data(2000)
    data = Dataset(X, np.asarray(y, bool), np.arange(len(X)))
    generate, select = data.rows(np.arange(1300)), data.rows(np.arange(1300, 2000))
    learner, models = catalog.build_learner(catalog.LearnerSpec.model_validate(name)), []
    for threads in "12":
        monkeypatch.setenv("OMP_NUM_THREADS", threads)
        models.append(learner.select(learner.generate(generate, 0), select, 0.1))
    assert models[0] == models[1]
    assert models[0].model.rules


def test_multi_block_batch_scores_equal_single_row_scores():
    X, y = distbench.reference_data(130_001, 8)
    training_rows, labels = X[:3000], y[:3000]
    model = distbench.compile_trees(
        distbench.train_whitebox(training_rows, labels, trees=40), training_rows, labels
    )
    scores = distbench.score_batch(model, X)["score"]
    for row in [*range(0, len(X), 997), 65_000, 65_001, len(X) - 1]:
        assert scores[row] == distbench.decide(model, X.iloc[row].to_dict())["score"]
