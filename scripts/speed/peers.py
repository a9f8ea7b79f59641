"""The benchmark's jobs, written directly against the peer libraries: `peers.py JOB FILE`.

The models have distbench's sizes and searches, and the libraries may use every core.
"""

import sys
import warnings

import numpy as np
import pandas as pd

from distbench.metrics.operating_point import find_threshold, flag_alerts

SEEDS, FOLDS, BUDGETS = range(5), 3, (0.01, 0.05)
CEILING = {"n_estimators": 300, "max_depth": 4, "learning_rate": 0.05}


def compile_with_compileml(X, y):
    from compileml import compile_selected
    from sklearn.ensemble import HistGradientBoostingClassifier

    def fit_ceiling(X, y):
        settings = dict(CEILING)
        settings["max_iter"] = settings.pop("n_estimators")
        return HistGradientBoostingClassifier(**settings, early_stopping=False).fit(X, y)

    return compile_selected(X, y, ceiling=fit_ceiling)


def run_whitebox_job(frame):
    y = frame.pop("y").to_numpy(int)
    print(compile_with_compileml(frame.to_numpy(), y).report())


def run_rules_job(frame):
    from sklearn.model_selection import StratifiedKFold, train_test_split

    y = (frame.pop("class").astype(str) == "1").to_numpy(int)
    X = frame.set_axis([f"x{j}" for j in range(frame.shape[1])], axis=1)
    results = []
    for seed in SEEDS:
        for dev, test in StratifiedKFold(FOLDS, shuffle=True, random_state=seed).split(X, y):
            parts = train_test_split(dev, test_size=1 / 3, stratify=y[dev], random_state=seed)
            generate, select = ((X.iloc[part].reset_index(drop=True), y[part]) for part in parts)
            for name, budget, score in fit_fold_models(generate, select, seed):
                on_select, on_test = score(select[0]), score(X.iloc[test].reset_index(drop=True))
                alerts = flag_alerts(on_test, find_threshold(on_select, budget, gain=select[1]))
                results.append((name, budget, y[test][alerts].sum() / y[test].sum()))
    table = pd.DataFrame(results, columns=["learner", "budget", "recall"])
    print(table.groupby(["budget", "learner"]).mean())


def fit_fold_models(generate, select, seed):
    """Yield (learner name, budget, scoring function) for each model of one fold."""
    from sklearn.tree import DecisionTreeClassifier

    from distbench.learners.baselines.figs import Figs
    from distbench.learners.baselines.ripper import Ripper
    from distbench.learners.baselines.rulefit import RuleFit
    from distbench.learners.baselines.skope_rules import SkopeRules

    X, y = generate
    # Each `estimator` method returns the unmodified library estimator with distbench's settings.
    models = {
        "rulefit": RuleFit().estimator(seed),
        "skope_rules": SkopeRules().estimator(seed, y.mean()),
        "figs": Figs().estimator(),
        "ripper": Ripper().estimator(seed),
        "gbm_ceiling": tune_lightgbm(X, y, seed),
    }
    models["ripper"].set_params(n_discretize_bins=Ripper().bins)
    for name, model in models.items():
        model.fit(X, y)
        for budget in BUDGETS:
            yield name, budget, make_cached_scorer(model)
    cart = {"criterion": "entropy", "max_depth": 20, "min_samples_leaf": 5, "random_state": seed}
    alphas = DecisionTreeClassifier(**cart).cost_complexity_pruning_path(X, y).ccp_alphas
    for budget, (score, conditions) in zip(
        BUDGETS, fit_iguanas(generate, select, seed), strict=True
    ):
        yield "iguanas", budget, score
        alpha = max(0, alphas[max(0, len(alphas) - 1 - conditions)])
        tree = DecisionTreeClassifier(**cart, ccp_alpha=alpha).fit(X, y)
        yield "decision_tree", budget, make_cached_scorer(tree)


def make_cached_scorer(model):
    """Return a scoring function for `model` that scores each table once over all budgets."""
    score_cache = vars(model).setdefault("scored", {})

    def score(X):
        key = X.to_numpy().tobytes()
        if key not in score_cache:
            score_cache[key] = model.predict_proba(X)[:, 1]
        return score_cache[key]

    return score


def tune_lightgbm(X, y, seed):
    import lightgbm

    from distbench.training.boosting import search

    data, trials = lightgbm.Dataset(X, y, params={"feature_pre_filter": False}), []
    for candidate in search.CANDIDATE_PARAMS:
        params = candidate | {"objective": "binary", "learning_rate": search.LEARNING_RATE}
        params |= {"lambda_l2": 1.5, "seed": seed, "verbose": -1}
        stop = lightgbm.early_stopping(search.EARLY_STOPPING_ROUNDS, verbose=False)
        history = lightgbm.cv(
            params, data, search.MAX_ROUNDS, nfold=search.FOLD_COUNT, callbacks=[stop]
        )
        losses = history["valid binary_logloss-mean"]
        trials.append((losses[-1], len(losses), params))
    _, rounds, params = min(trials, key=lambda trial: trial[0])
    return lightgbm.LGBMClassifier(n_estimators=rounds, **params)


def fit_iguanas(generate, select, seed):
    """Yield, per budget, the rule set's scoring function and its number of conditions."""
    import polars as pl
    from iguanas import rule_combination, rule_evaluation, rule_generation, weight_transformations
    from xgboost import XGBClassifier

    (X, y), (X_select, y_select) = (
        (pl.from_pandas(X), pl.Series(y)) for X, y in (generate, select)
    )
    steering_column = X[generate[0].var().idxmax()]
    weights = weight_transformations.generate_weights(
        steering_column - steering_column.min(), np.array([0.5, 1])
    )
    booster = XGBClassifier(n_estimators=25, max_depth=4, random_state=seed, n_jobs=1)
    class_weights = np.geomspace(1, (1 - y.mean()) / y.mean(), 8)
    candidate_rules = rule_generation.rule_grid_search(booster, X, y, class_weights, weights[:, :6])
    metric_thresholds = [
        {"name": "precision", "operator": ">=", "value": 0.5},
        {"name": "recall", "operator": ">=", "value": 0.05},
    ]
    rule_masks, _, _ = rule_evaluation.apply_filter_and_deduplicate_rules(
        X_select,
        y_select,
        candidate_rules,
        metric_thresholds=metric_thresholds,
        top_n_rules=150,
        max_corr=0.9,
    )
    for budget in BUDGETS:
        rule = rule_combination.combine_rules_budgeted(rule_masks, y_select, budget, 10).columns[0]

        def score(frame, rule=rule):
            return rule_evaluation.apply_rules(pl.from_pandas(frame), [rule]).to_numpy()[:, 0] * 1.0

        yield score, rule.count("X[")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    job_name, path = sys.argv[1:3]
    run_job = {"whitebox": run_whitebox_job, "rules": run_rules_job}[job_name]
    run_job(pd.read_parquet(path))
