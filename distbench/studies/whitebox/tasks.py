"""Builds the tasks of one seed, which both the study and `compile_selected` run."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from distbench.compiler.recipe import REASON_KEYS
from distbench.compiler.recipe_validation import resolve_recipe
from distbench.core.errors import InputError
from distbench.core.values import match_column_names
from distbench.data.arguments import to_probabilities
from distbench.data.dataset import Dataset
from distbench.data.read.column_names import find_column
from distbench.engine.graph import Shared, Task
from distbench.engine.seeds import derive_seed
from distbench.learners.plugins.sklearn_adapter import WEIGHTS_IGNORED, format_weights_warning
from distbench.metrics.formatting import format_distinct
from distbench.model.conditions import format_exact_number
from distbench.studies.whitebox import steps
from distbench.studies.whitebox.config import Ceiling, WhiteboxSettings
from distbench.studies.whitebox.fitting.ceiling import TunedCeiling, build_fixed_ceiling
from distbench.studies.whitebox.partitions import SelectionDesign
from distbench.studies.whitebox.steps import GatedSelection


@dataclass(frozen=True, eq=False)
class SeedTasks:
    """The tasks that precede Report. `document`, `ceiling` and `floor` are its inputs."""

    step_names: dict[Task, str]  # each task's name without the seed, in dependency order
    design: Shared
    search: Task | None  # the ceiling's hyperparameter search, if it has one
    selection: Task
    document: Task
    ceiling: Task | str
    floor: Task | float

    @property
    def all_tasks(self) -> list[Task]:
        return list(self.step_names)


def resolve_settings(dataset: Dataset, settings: WhiteboxSettings) -> WhiteboxSettings:
    """Return `settings` with exact column names. Raises `InputError` unless they fit `dataset`."""
    settings = resolve_recipe(settings, dataset.X)
    for name, texts in settings.reasons.items():
        valid_keys = [
            *REASON_KEYS,
            *map(format_exact_number, dataset.origin.special_codes.get(name, ())),
        ]
        if unknown_keys := [key for key in texts if key not in valid_keys]:
            raise InputError(
                f"`reasons` has a text for {unknown_keys[0]} in {name!r}, but that column has "
                "no special code of that value. "
                "Add it to the dataset's `special`, or remove the text.",
                config_keys=["special"],
            )
    if (predictions := settings.ceiling.predictions) is None:
        return settings
    if not match_column_names(predictions, dataset.incumbents):
        raise InputError(
            f"The ceiling's predictions {predictions!r} must be listed under the dataset's "
            "`incumbent`, which keeps them out of the features.",
            config_keys=["incumbent"],
        )
    column = find_column(predictions, list(dataset.incumbents))
    to_probabilities(f"Column {column!r}", dataset.incumbents[column], len(dataset))
    return settings.model_copy(update={"ceiling": Ceiling(predictions=column)})


def build_seed_tasks(
    data: Shared, design: SelectionDesign, settings: WhiteboxSettings, timeout: float | None
) -> SeedTasks:
    """Return the tasks that fit the ceiling, floor and grid, and compile the selected model."""
    builder = _SeedTaskBuilder(data, design, timeout)
    add_task = builder.add_task
    recipe, floor_recipe, card_grid = settings.recipe, settings.floor_recipe, settings.card_grid
    is_hist, has_woe_floor = recipe.backend == "hist", settings.floor == "woe"

    round_bins: dict[int, Task] = {}
    # Cards do their own binning, so with cards only the ceiling's cross-fits on Fit use these.
    if is_hist and not (card_grid and design.nested):
        for round_index in design.rounds:
            name = f"bins{_format_round_suffix(design, round_index)}"
            round_bins[round_index] = add_task(name, steps.bin_round_rows, 0.1, round_index)
    refit_bins = add_task("bins for the refit", steps.bin_refit_rows, 0.1) if is_hist else None
    fit_bins = None if design.nested else round_bins.get(0)
    tuned_ceiling, teacher_tasks = _add_ceiling_tasks(builder, design, settings, fit_bins)

    def get_teacher_tasks(round_index: int | None = None) -> list[Task]:
        cross_fits = design.list_cross_fits(round_index)
        tasks = [teacher_tasks[left_out] for left_out in cross_fits if left_out in teacher_tasks]
        return list(dict.fromkeys(tasks))

    grid_tasks, floor_tasks = [], []
    for round_index in design.rounds:
        suffix = _format_round_suffix(design, round_index)
        bins = None if card_grid else round_bins.get(round_index)
        for alpha in settings.grid.alpha:
            teachers = get_teacher_tasks(round_index) if alpha < 1 else []
            name = f"grid at alpha {alpha:g}{suffix}"
            args = (round_index, alpha, card_grid or settings.grid, recipe, bins, teachers)
            grid_tasks.append(add_task(name, steps.score_grid_round, 0.5, *args))
        if has_woe_floor:
            floor_tasks.append(
                add_task(f"floor{suffix}", steps.score_floor_round, 0.07, round_index, floor_recipe)
            )

    floor_card = None
    if has_woe_floor:
        floor_card = add_task("floor's refit", steps.refit_floor, 0.07, floor_recipe)
    selection_args = (
        grid_tasks,
        floor_tasks or settings.floor,
        settings.tie_se,
        settings.allow_below_floor,
        recipe.scale,
        floor_card if card_grid else None,
        settings.max_lines,
    )
    selection = add_task("selection", steps.select_configuration, 0.2, *selection_args)
    tree_bins = None if card_grid else refit_bins
    refit_args = (selection, recipe, card_grid, tree_bins, tuned_ceiling, get_teacher_tasks())
    document = add_task("winner", steps.refit_winner, 0.3, *refit_args)

    ceiling = settings.ceiling.predictions or add_task(
        "ceiling for the report", steps.refit_ceiling, 0.9, tuned_ceiling, refit_bins
    )
    floor: Task | float
    if has_woe_floor:
        floor_args = (selection, floor_card, floor_recipe)
        floor = add_task("floor for the report", steps.compile_floor, 0.03, *floor_args)
    else:
        floor = float(settings.floor)
    search = tuned_ceiling if isinstance(tuned_ceiling, Task) else None
    return SeedTasks(
        builder.step_names, builder.design, search, selection, document, ceiling, floor
    )


class _SeedTaskBuilder:
    """Collects tasks whose first two arguments are the dataset and the selection design."""

    def __init__(self, data: Shared, design: SelectionDesign, timeout: float | None) -> None:
        self.step_names: dict[Task, str] = {}
        self.design, self._data, self._timeout = Shared(design), data, timeout

    def add_task(
        self, step_name: str, function: Callable[..., Any], cost: float, *args: Any
    ) -> Task:
        """Add and return a task. `cost` is in seconds per million values of the feature table."""
        name = f"{step_name}, seed {self.design.value.seed}"
        cost *= self._data.value.X.size / 1e6
        task = Task(name, function, (self._data, self.design, *args), cost, self._timeout)
        self.step_names[task] = step_name
        return task


def _add_ceiling_tasks(
    builder: _SeedTaskBuilder,
    design: SelectionDesign,
    settings: WhiteboxSettings,
    fit_bins: Task | None,
) -> tuple[TunedCeiling | Task | None, dict[tuple[int, ...], Task]]:
    """Return the tuned ceiling or its search task, and the prediction task of each cross-fit."""
    ceiling = settings.ceiling
    cross_fits = dict.fromkeys(
        left_out
        for round_index in (None, *design.rounds)
        for left_out in design.list_cross_fits(round_index)
    )
    if ceiling.predictions is not None:
        prediction_task = builder.add_task(
            "ceiling predictions", steps.get_user_predictions, 0.01, ceiling.predictions
        )
        return None, dict.fromkeys(cross_fits, prediction_task)
    tuned_ceiling: TunedCeiling | Task
    if ceiling.fixed_params:
        tuned_ceiling = build_fixed_ceiling(ceiling, derive_seed(design.seed, "ceiling"))
    else:
        tuned_ceiling = builder.add_task("ceiling search", steps.tune_ceiling, 3, ceiling)
    teacher_tasks = {}
    if min(settings.grid.alpha) < 1:
        separator = " for round " if design.forward_rounds else "+"
        for left_out in cross_fits:
            name = f"ceiling without fold {separator.join(map(str, left_out))}"
            teacher_tasks[left_out] = builder.add_task(
                name, steps.cross_fit_ceiling, 0.6, left_out, tuned_ceiling, fit_bins
            )
    return tuned_ceiling, teacher_tasks


def _format_round_suffix(design: SelectionDesign, round_index: int) -> str:
    return f" in fold {round_index}" if design.nested else ""


def collect_selection_notes(
    dataset: Dataset,
    design: SelectionDesign,
    selection: GatedSelection,
    settings: WhiteboxSettings,
    tuned_ceiling: TunedCeiling | None,
    include_floor_note: bool = True,
) -> list[str]:
    """Return the warnings about `selection`: its method, weights, floor and constraints."""
    messages = []
    if design.nested:
        messages.append(
            f"Select has {dataset.y[design.partitions.select].sum():,} events, fewer than "
            f"{settings.min_select_events:,}, so {design.method} over Fit ∪ Select chose "
            "the configuration. Report stayed held out."
        )
    if tuned_ceiling and tuned_ceiling.record.get(WEIGHTS_IGNORED):
        messages.append(format_weights_warning(f"The ceiling, a {tuned_ceiling.record['model']},"))
    if include_floor_note and not selection.floor["passed"]:
        messages.append(describe_below_floor(selection))
    if settings.monotone and not selection.ranking.selected.monotone:
        messages.append(
            "The selected configuration does not enforce the `monotone` directions. "
            "To require them, omit `grid.monotone`."
        )
    return messages


def describe_below_floor(selection: GatedSelection) -> str:
    """Return the message for a selected model whose held-out Gini is below the floor's."""
    outcome = "It ships because `allow_below_floor` is set."
    if lines := selection.floor.get("too_many_lines"):
        outcome = f"It ships because the floor has {lines} lines, more than `max_lines` allows."
    elif not selection.should_ship:
        fallback = "The floor's card is saved instead"
        outcome = fallback if selection.floor["kind"] == "woe" else "No artifact ships"
        outcome += "; set `allow_below_floor: true` to ship the selected model."
    floor_gini = selection.floor["select_gini"] or 0.0
    model_text, floor_text = format_distinct(selection.ranking.gini, floor_gini, 4)
    return (
        f"The selected model's Gini on held-out rows, {model_text}, is below the "
        f"floor's {floor_text}. {outcome}"
    )
