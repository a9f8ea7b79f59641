"""Each slow function is called by the unmodified library, and bypassed by the adapters."""

from pkgutil import resolve_name

import numpy as np
import pandas as pd
import pytest

from distbench.learners import conformance, encoding
from distbench.learners.baselines.adapters.imodels_import import import_imodels
from distbench.learners.baselines.adapters.imodels_speedups import find_last_step_within_limit
from distbench.learners.baselines.brl import Brl
from distbench.learners.baselines.figs import Figs
from distbench.learners.baselines.ripper import Ripper
from distbench.learners.baselines.rulefit import RuleFit
from distbench.learners.baselines.skope_rules import SkopeRules
from distbench.learners.isolation import isolate_library_fit

RULEFIT, RIPPER = RuleFit(n_estimators=2, max_rules=4), Ripper(bins=3)
BRL = Brl(max_tests=3, max_iter=20)


class SlowPathCalled(BaseException):
    """Derives from `BaseException` so that a library's `except Exception` does not catch it."""


def fit_unmodified(learner, rows):
    values, y = encoding.numbers(rows).matrix(rows.X), rows.y.astype(int)
    match learner:
        case Ripper():
            flags = pd.DataFrame(encoding.flags(rows, learner.bins).matrix(rows.X, bool))
            learner.estimator(0).fit(flags, y, pos_class=1)
        case Brl():
            learner.estimator(0).fit(learner.encode_items(rows).matrix(rows.X), y)
        case SkopeRules():
            learner.estimator(0, y.mean()).fit(values, y)
        case Figs():
            learner.estimator().fit(values, y)
        case RuleFit():
            learner.estimator(0).fit(values, y)


@pytest.mark.parametrize(
    ("learner", "owner", "name"),
    [
        (RULEFIT, "imodels:RuleFitClassifier", "transform"),
        (RULEFIT, "imodels.util.score", "get_best_alpha_under_max_rules"),
        (SkopeRules(n_estimators=2), "imodels.util.score", "_eval_rule_perf"),
        (Figs(max_rules=3), "imodels:FIGSClassifier", "_predict_tree"),
        (BRL, "imodels.rule_list.bayesian_rule_list.brl_util", "compute_rule_usage"),
        (RIPPER, "wittgenstein:RIPPER", "recalibrate_proba"),
        (RIPPER, "wittgenstein.ripper", "CatNap"),
        (RIPPER, "wittgenstein.base:Cond", "__reduce_ex__"),
        (RIPPER, "wittgenstein.base_functions", "best_rule_successor_cn"),
        (RIPPER, "wittgenstein.base_functions", "nCr"),
    ],
)
def test_slow_function_is_replaced_only_during_adapter_fit(learner, owner, name, monkeypatch):
    def raise_slow_path(*_, **__):
        raise SlowPathCalled

    import_imodels()
    monkeypatch.setattr(resolve_name(owner), name, raise_slow_path)
    rows = conformance.make_sample_rows(0, 150)
    learner.generate(rows, 0)
    with pytest.raises(SlowPathCalled), isolate_library_fit(0):
        fit_unmodified(learner, rows)


def test_figs_fits_under_half_as_many_stumps_as_library(make_rows, monkeypatch):
    X = np.random.default_rng(0).normal(size=(1000, 4))
    train = make_rows({"a": X[:, 0], "b": X[:, 1]}, X.sum(axis=1) > 1)
    figs_class, stump_calls = import_imodels().FIGSClassifier, []
    construct_stump = figs_class._construct_node_with_stump
    monkeypatch.setattr(
        figs_class,
        "_construct_node_with_stump",
        lambda *a, **k: stump_calls.append(0) or construct_stump(*a, **k),
    )
    Figs().generate(train, 0)
    adapter_call_count = len(stump_calls)
    fit_unmodified(Figs(), train)
    assert adapter_call_count < (len(stump_calls) - adapter_call_count) / 2


def test_strided_search_matches_linear_search():
    rng = np.random.default_rng(0)
    for _ in range(300):
        term_ratios = rng.exponential(rng.uniform(0.003, 0.2), 100).cumsum()
        term_ratios = (term_ratios + rng.uniform(-0.09, 0.09, 100)).clip(0)
        expected = next((step for step in range(98) if term_ratios[step + 1] > 1), 98)
        assert find_last_step_within_limit(term_ratios.item, 98) == expected
