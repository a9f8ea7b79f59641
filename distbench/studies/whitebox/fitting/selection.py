"""Selects the simplest configuration that is statistically tied with the best."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, astuple, dataclass
from typing import Any

import numpy as np
import pandas as pd

from distbench.core.errors import InputError
from distbench.core.threads import map_in_threads
from distbench.data.arguments import to_entity_codes, to_labels, to_weights
from distbench.data.dataset import Rows
from distbench.metrics.bootstrap import bootstrap_gini
from distbench.metrics.discrimination import compute_brier_score, compute_gini, compute_ks
from distbench.model.artifact.schema import MILLION
from distbench.studies.whitebox.fitting.candidates import (
    CandidateConfiguration,
    CandidateScores,
    concatenate_scores,
)

BOOTSTRAP_DRAWS = 200
CURVE_PURPOSE = "ranks configurations; does not describe the artifact"


@dataclass(frozen=True, eq=False)
class ConfigurationRanking:
    """The result of `choose`.

    Attributes
    ----------
    selected : Configuration or CardConfiguration
        The selected configuration.
    curve : DataFrame
        One row per configuration. Its metrics rank them and do not describe the final artifact.
    """

    selected: CandidateConfiguration
    curve: pd.DataFrame

    @property
    def gini(self) -> float:
        """The held-out Gini of the selected configuration."""
        return float(self.curve["select_gini"][self.curve["selected"]].iloc[0])


def choose(
    scores: Mapping[CandidateConfiguration, Any],
    y: Any,
    *,
    weight: Any = None,
    group: Any = None,
    tie_se: float = 1.0,
    seed: int = 0,
) -> ConfigurationRanking:
    """Select the simplest configuration whose Gini is statistically tied with the best.

    Among tied configurations, `alpha` = 1 is preferred, then lower complexity, then higher Gini.

    Parameters
    ----------
    scores : mapping of Configuration to array of shape (n_rows,)
        Each configuration's scores on the same held-out rows. Higher means riskier.
    y : array of shape (n_rows,)
        Binary labels.
    weight : array of shape (n_rows,), optional
        Positive row weights.
    group : array of shape (n_rows,), optional
        Entity identifiers. The bootstrap then resamples entities.
    tie_se : float
        A configuration is tied if its Gini is within this many standard errors of the best. The
        standard error is that of the paired difference over the same bootstrap samples.
    seed : int
        The seed of the bootstrap.

    Returns
    -------
    ConfigurationRanking
        The `selected` configuration, and a `curve` with one row per configuration.

    Raises
    ------
    InputError
        If `scores` is empty, an array's length differs from that of `y`, or `y` has one class.
    """
    y = to_labels(y, len(y))
    weight, group = to_weights(weight, len(y)), to_entity_codes(group, len(y))
    if not scores or any(np.shape(values) != y.shape for values in scores.values()):
        raise InputError("Give one configuration or more, each with a score for every row of y.")
    if y.all() or not y.any():
        raise InputError("The rows that choose need both positives and negatives.")
    configurations = sorted(scores, key=astuple)
    score_arrays = [np.asarray(scores[configuration]) for configuration in configurations]
    ginis = np.array(
        map_in_threads(lambda model_scores: compute_gini(y, model_scores, weight), score_arrays)
    )
    draws = bootstrap_gini(y, score_arrays, weight, group, draws=BOOTSTRAP_DRAWS, seed=seed)
    best_index = ginis.argmax()
    gap, standard_error = ginis[best_index] - ginis, (draws[best_index] - draws).std(axis=1, ddof=1)
    tied = gap <= tie_se * standard_error + 1e-12

    def get_preference_key(index: int) -> tuple[Any, ...]:
        configuration = configurations[index]
        return (
            configuration.alpha != 1,
            *configuration.complexity,
            -ginis[index],
            -configuration.alpha,
        )

    selected_index = min(np.flatnonzero(tied).tolist(), key=get_preference_key)
    curve = pd.DataFrame(map(asdict, configurations)).assign(
        select_gini=ginis,
        gap_to_best=gap,
        gap_se=standard_error,
        tied=tied,
        selected=np.arange(len(ginis)) == selected_index,
        purpose=CURVE_PURPOSE,
    )
    return ConfigurationRanking(configurations[selected_index], curve)


def rank_candidates(
    candidate_scores: Mapping[CandidateConfiguration, Sequence[CandidateScores]],
    rows: Rows,
    tie_se: float,
    seed: int,
) -> ConfigurationRanking:
    """Run `choose`, and add the band Gini, Brier score and KS statistic to its curve.

    `candidate_scores` has one item per round, and `rows` are the rounds' held-out rows in order.
    """
    y, weight = rows.y, rows.weight
    scores = {
        configuration: concatenate_scores(round_scores)
        for configuration, round_scores in candidate_scores.items()
    }
    ranking = choose(scores, y, weight=weight, group=rows.group, tie_se=tie_se, seed=seed)
    order = sorted(candidate_scores, key=astuple)
    bands = (
        np.concatenate([candidate.band for candidate in candidate_scores[configuration]])
        for configuration in order
    )
    ppm = (
        np.concatenate([candidate.ppm for candidate in candidate_scores[configuration]])
        for configuration in order
    )
    metrics = {
        "select_band_gini": [compute_gini(y, values, weight) for values in bands],
        "select_brier": [compute_brier_score(y, values / MILLION, weight) for values in ppm],
        "select_ks": [compute_ks(y, scores[configuration], weight) for configuration in order],
    }
    for name, values in metrics.items():
        ranking.curve.insert(ranking.curve.columns.get_loc("select_gini") + 1, name, values)
    return ranking
