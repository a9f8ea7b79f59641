"""Draws the tuning trials of a learner from its search space."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from distbench.core.errors import InputError
from distbench.core.settings import format_object_name
from distbench.learners import catalog
from distbench.learners.catalog import MAX_TRIALS, LearnerSpec
from distbench.learners.inspection import collect_settings
from distbench.learners.protocol import Learner, SearchSpace

_MAX_COMBINATIONS = 100_000


@dataclass(frozen=True)
class TuningTrial:
    """A learner with one combination of the tuned settings."""

    settings: Mapping[str, Any]  # the settings that the config does not fix
    learner: Learner
    generate_group: int  # index of the first trial with the same `generate` result

    @property
    def settings_json(self) -> str:
        return json.dumps(self.settings, sort_keys=True, default=format_object_name)


def get_search_space(name: str) -> SearchSpace:
    """Return the search space of the built-in learner `name`; empty if it has none."""
    return getattr(catalog.import_learner_class(name), "search_space", {})


def build_trials(
    spec: LearnerSpec, trial_count: int | None, max_conditions: int | None
) -> list[TuningTrial]:
    """Return the trials of `spec`, or a single trial if it is not tuned.

    `trial_count` is the study's `tune`. If it is None, a grid in `spec.tune` is tried in full.
    `max_conditions` is the study's size limit, which caps the learner's `size_setting`.
    """
    learner = catalog.build_learner(spec)
    space: SearchSpace
    initial_settings: list[dict[str, Any]]
    if isinstance(spec.tune, dict):
        space, initial_settings = spec.tune, []
        if trial_count is None and _count_combinations(space) > MAX_TRIALS:
            raise InputError(
                f"`tune` gives {spec.label} {_count_combinations(space):,} trials, and the maximum "
                f"is {MAX_TRIALS:,}. Set `tune` on the study to sample that many of them.",
                config_keys=["tune"],
            )
    else:
        trial_count = spec.tune or trial_count or 1
        space = _get_tunable_space(spec, learner) if trial_count > 1 else {}
        initial_settings = [_get_default_settings(spec, space)]
        if max_conditions:
            smallest_model_settings = {name: values[0] for name, values in space.items()}
            initial_settings.append(smallest_model_settings)
    if _count_combinations(space) > _MAX_COMBINATIONS:
        raise InputError(f"The space of {spec.label} has over {_MAX_COMBINATIONS:,} combinations.")

    candidates = _iterate_balanced(space, initial_settings) if trial_count else _iterate_grid(space)
    trial_settings: list[dict[str, Any]] = []
    for settings in candidates:
        settings = settings | _get_size_override(spec, learner, settings, max_conditions)
        if settings not in trial_settings:
            trial_settings.append(settings)
        if len(trial_settings) == trial_count:
            break

    # Set the select-only settings to None, so that trials that can share `generate` compare equal.
    masked_settings = dict.fromkeys(getattr(learner, "select_only_settings", ()))
    generate_settings = [settings | masked_settings for settings in trial_settings]
    return [
        TuningTrial(
            settings,
            catalog.build_learner(spec.model_copy(update=settings)),
            generate_settings.index(settings | masked_settings),
        )
        for settings in trial_settings
    ]


def _get_tunable_space(spec: LearnerSpec, learner: Learner) -> SearchSpace:
    """Return the search space of a built-in or plug-in, without the settings that `spec` fixes."""
    space = getattr(learner, "search_space", None) or getattr(learner, "space", {})
    configured_names = set(spec.settings)
    if spec.settings.get("candidate_rules"):  # it overrides the number of trees
        configured_names.add("n_estimators")
    return {name: values for name, values in space.items() if name not in configured_names}


def _get_default_settings(spec: LearnerSpec, space: SearchSpace) -> dict[str, Any]:
    """Return the default value of each setting in `space`.

    If a default is an object without a JSON form, return `{}`, which also selects the defaults.
    """
    defaults = collect_settings(spec) if space else {}
    are_defaults_listed = all(
        name in defaults and defaults[name] in values for name, values in space.items()
    )
    return {name: defaults[name] for name in space} if are_defaults_listed else {}


def _count_combinations(space: SearchSpace) -> int:
    return prod(map(len, space.values()))


def _iterate_grid(space: SearchSpace) -> Iterator[dict[str, Any]]:
    """Yield every combination of `space`, varying the last setting fastest."""
    for value_indices in np.ndindex(*map(len, space.values())):
        yield _get_combination(space, value_indices)


def _get_combination(space: SearchSpace, value_indices: Sequence[int]) -> dict[str, Any]:
    """Return the settings that `value_indices` selects, with one index per setting of `space`."""
    return {
        name: values[index]
        for (name, values), index in zip(space.items(), value_indices, strict=True)
    }


def _iterate_balanced(
    space: SearchSpace, initial_settings: Sequence[dict[str, Any]]
) -> Iterator[dict[str, Any]]:
    """Yield `initial_settings`, then at each step the combination whose values were used least.

    A few trials therefore cover every value, and the trials of a smaller `tune` are a prefix of
    those of a larger one.
    """
    grid = list(np.ndindex(*map(len, space.values())))
    combinations = np.random.default_rng(0).permutation(grid)
    usage_counts = np.zeros(len(combinations))
    for settings in initial_settings:
        yield settings
        if settings:
            value_indices = [list(values).index(settings[name]) for name, values in space.items()]
            usage_counts += (combinations == value_indices).sum(axis=1)
    for _ in combinations:
        next_index = np.argmin(usage_counts)
        yield _get_combination(space, combinations[next_index])
        usage_counts += (combinations == combinations[next_index]).sum(axis=1)
        usage_counts[next_index] = np.inf


def _get_size_override(
    spec: LearnerSpec, learner: Learner, settings: Mapping[str, Any], limit: int | None
) -> dict[str, int]:
    """Return `{size_setting: limit}` if `settings` allow more than `limit` conditions, else `{}`.

    A size that `spec` sets explicitly is not overridden.
    """
    name = getattr(learner, "size_setting", None)
    if limit is None or name is None or name in spec.settings:
        return {}
    size = settings.get(name, getattr(learner, name))
    return {name: limit} if size is None or size > limit else {}
