"""The trials that tuning draws from a search space."""

from itertools import product

import pytest

import distbench
from distbench.data.registry import SMOKE_DATASETS
from distbench.learners import catalog
from distbench.learners.spaces import build_trials, get_search_space

SPACES = {name: space for name in catalog.ALL_LEARNERS if (space := get_search_space(name))}


def list_trial_settings(learner_config, trial_count=None, limit=None):
    return [
        trial.settings
        for trial in build_trials(
            catalog.LearnerSpec.model_validate(learner_config), trial_count, limit
        )
    ]


def test_every_learner_with_settings_has_search_space():
    assert {*catalog.ALL_LEARNERS} - {*SPACES} == {"gbm_ceiling"}


@pytest.mark.parametrize("name", SPACES)
def test_eight_trials_start_at_defaults_and_cover_every_value(name):
    spec = catalog.LearnerSpec.model_validate(name)
    eight_trials = build_trials(spec, 8, None)
    assert eight_trials[0].learner == catalog.build_learner(spec)
    assert len({trial.settings_json for trial in eight_trials}) == 8
    for setting, values in SPACES[name].items():
        assert {trial.settings[setting] for trial in eight_trials} == {*values}
    assert build_trials(spec, 3, None) == eight_trials[:3]


def test_configured_space_is_limited_only_by_trial_count():
    figs = {"name": "figs", "tune": {"max_rules": [2, 5, 9], "max_trees": [1, None]}}
    grid = [
        {"max_rules": max_rules, "max_trees": max_trees}
        for max_rules, max_trees in product([2, 5, 9], [1, None])
    ]
    assert list_trial_settings(figs) == grid
    assert len(subset := list_trial_settings(figs, 4)) == 4 and all(
        settings in grid for settings in subset
    )
    assert len(list_trial_settings(figs, 50)) == 6


def test_configured_setting_and_learner_trial_count_take_precedence():
    assert all(
        "max_rules" not in settings
        for settings in list_trial_settings({"name": "rulefit", "max_rules": 7}, 8)
    )
    assert len(list_trial_settings({"name": "figs", "tune": 3}, 8)) == 3
    assert (
        list_trial_settings({"name": "figs", "tune": 1}, 8)
        == [{}]
        == list_trial_settings("gbm_ceiling", 8)
    )


def test_size_limit_is_applied_and_smallest_settings_are_tried():
    assert list_trial_settings("frontier", limit=5) == [{"max_conditions": 5}]
    assert list_trial_settings("frontier", limit=50) == [{}]
    assert max(settings["max_rules"] for settings in list_trial_settings("figs", 8, 10)) == 10
    assert list_trial_settings("rulefit", 2, 10)[1] == {
        "max_rules": 4,
        "tree_size": 3,
        "include_linear": False,
    }


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"tune": {"max_rules": 5}}, "a list of values for `max_rules`"),
        ({"tune": {"max_rules": []}}, "a list of values for `max_rules`"),
        ({"tune": {"max_rule": [5, 6]}}, "max_rules"),
        ({"tune": {"max_rules": [5, 0]}}, "greater than or equal to 1"),
        ({"tune": {"max_rules": [5, 6]}, "max_rules": 3}, "both set and listed"),
        ({"tune": True}, "number of trials"),
        ({"tune": 0}, "number of trials"),
        ({"tune": {"max_rules": range(1, 100), "max_trees": range(1, 100)}}, "9,801 trials"),
    ],
)
def test_invalid_space_is_rejected_with_cause(working_directory, fields, message):
    with pytest.raises(distbench.InputError, match=message):
        config = {"datasets": SMOKE_DATASETS[:1], "learners": [{"name": "figs", **fields}]}
        distbench.run(config, mlflow=False)
