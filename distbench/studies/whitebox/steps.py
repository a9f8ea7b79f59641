"""The task functions that precede the evaluation on Report. None of them reads Report's rows."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from distbench.compiler.card import build_card_document
from distbench.compiler.document import round_metric
from distbench.compiler.recipe import Recipe
from distbench.data.dataset import Dataset, Rows
from distbench.data.guard import LeakGuard
from distbench.engine.seeds import derive_seed
from distbench.metrics.discrimination import compute_gini
from distbench.studies.whitebox.config import CardGrid, Ceiling, Grid
from distbench.studies.whitebox.fitting.candidates import CandidateConfiguration, CandidateScores
from distbench.studies.whitebox.fitting.cards import score_cards
from distbench.studies.whitebox.fitting.ceiling import (
    CeilingPredictor,
    TunedCeiling,
    search_ceiling,
)
from distbench.studies.whitebox.fitting.floor import fit_floor
from distbench.studies.whitebox.fitting.grid import score_grid
from distbench.studies.whitebox.fitting.selection import BOOTSTRAP_DRAWS
from distbench.studies.whitebox.fitting.winner import (
    CalibratedRanking,
    compile_candidate,
    select_candidate,
)
from distbench.studies.whitebox.partitions import BEFORE_REPORT, SelectionDesign
from distbench.studies.whitebox.records import FloorGate, Provenance
from distbench.training.boosting.binned import BinnedDataset, bin_rows
from distbench.training.cards.card import Card

type Predictions = tuple[np.ndarray, np.ndarray]  # row indices and their probabilities


@dataclass(frozen=True, eq=False)
class GatedSelection:
    """The ranking of the configurations, and the comparison of the selected one with the floor."""

    ranking: CalibratedRanking
    floor: FloorGate
    tie_se: float

    @property
    def should_ship(self) -> bool:
        """Whether the selected configuration is compiled into an artifact."""
        return (
            self.floor["passed"]
            or self.floor["allow_below_floor"]
            or "too_many_lines" in self.floor
        )


def make_guard(dataset: Dataset, design: SelectionDesign) -> LeakGuard:
    return LeakGuard(dataset, design.partitions.parts)


def get_score_column(
    dataset: Dataset, design: SelectionDesign, column: str, *parts: str
) -> np.ndarray:
    """Return the values of the incumbent `column` for the rows of `parts`, via the leak guard."""
    X = pd.DataFrame({column: dataset.incumbents[column]})
    return make_guard(replace(dataset, X=X), design).rows(*parts).X[column].to_numpy()


def tune_ceiling(dataset: Dataset, design: SelectionDesign, ceiling: Ceiling) -> TunedCeiling:
    """Search the ceiling's hyperparameters on Fit."""
    rows = make_guard(dataset, design).rows("fit")
    date = None if dataset.date is None else dataset.date[design.partitions.fit]
    return search_ceiling(ceiling, rows, derive_seed(design.seed, "ceiling"), date)


def bin_round_rows(dataset: Dataset, design: SelectionDesign, round_index: int) -> BinnedDataset:
    train_indices, _ = design.get_round_indices(round_index)
    return bin_rows(make_guard(dataset, design).rows(*design.train_parts, index=train_indices))


def bin_refit_rows(dataset: Dataset, design: SelectionDesign) -> BinnedDataset:
    return bin_rows(make_guard(dataset, design).rows(*BEFORE_REPORT))


def cross_fit_ceiling(
    dataset: Dataset,
    design: SelectionDesign,
    left_out: tuple[int, ...],
    tuned_ceiling: TunedCeiling,
    fit_bins: BinnedDataset | None,
) -> Predictions:
    """Fit the ceiling without the folds `left_out`, and predict them. `fit_bins` covers Fit."""
    train_indices, predict_indices = design.get_cross_fit_indices(left_out)
    bins = fit_bins and fit_bins.select_rows(np.searchsorted(design.partitions.fit, train_indices))
    training_guard = _make_ceiling_guard(dataset, design, tuned_ceiling, bins)
    model = tuned_ceiling.fit(training_guard.rows(*design.train_parts, index=train_indices), bins)
    prediction_rows = make_guard(dataset, design).rows(*BEFORE_REPORT, index=predict_indices)
    return predict_indices, model.predict_probabilities(prediction_rows.X)


def get_user_predictions(dataset: Dataset, design: SelectionDesign, column: str) -> Predictions:
    return design.before_report, get_score_column(dataset, design, column, *BEFORE_REPORT)


def score_grid_round(
    dataset: Dataset,
    design: SelectionDesign,
    round_index: int,
    alpha: float,
    grid: Grid | CardGrid,
    recipe: Recipe,
    bins: BinnedDataset | None,
    teacher_predictions: Sequence[Predictions],
) -> dict[CandidateConfiguration, CandidateScores]:
    """Train all configurations with this `alpha` in one round, and score its held-out rows."""
    train_indices, _ = design.get_round_indices(round_index)
    soft_targets = compute_soft_targets(train_indices, teacher_predictions)
    train, held_out = _get_round_rows(dataset, design, round_index)
    seed = derive_seed(design.seed, "trees")
    if isinstance(grid, CardGrid):
        return score_cards(train, held_out, alpha, soft_targets, grid, recipe, seed)
    return score_grid(train, held_out, alpha, soft_targets, grid, recipe, seed, bins)


def score_floor_round(
    dataset: Dataset, design: SelectionDesign, round_index: int, recipe: Recipe
) -> np.ndarray:
    """Fit the floor in one round, and return its integer scores on the held-out rows."""
    train, held_out = _get_round_rows(dataset, design, round_index)
    return fit_floor(train, recipe.monotone).round_points(recipe.scale).score(held_out.X)


def select_configuration(
    dataset: Dataset,
    design: SelectionDesign,
    grid_scores: Sequence[Mapping[CandidateConfiguration, CandidateScores]],
    floor: Sequence[np.ndarray] | float,
    tie_se: float,
    allow_below_floor: bool,
    scale: float,
    floor_card: Card | None,
    max_lines: int | None,
) -> GatedSelection:
    """Select a configuration on the pooled held-out rows, and compare it with the floor.

    `floor` is the floor's held-out scores per round, or a champion's Gini. A `floor_card` with more
    than `max_lines` lines cannot replace the selected card, so it does not block it.
    """
    index = np.concatenate(
        [design.get_round_indices(round_index)[1] for round_index in design.rounds]
    )
    rows = make_guard(dataset.drop_features(), design).rows(*design.held_out_parts, index=index)
    ranking = select_candidate(grid_scores, rows, tie_se, derive_seed(design.seed, "ties"), scale)
    floor_gini = (
        floor
        if isinstance(floor, float)
        else compute_gini(rows.y, np.concatenate(floor), rows.weight)
    )
    gate: FloorGate = {
        "kind": "champion" if isinstance(floor, float) else "woe",
        "select_gini": round_metric(floor_gini),
        "passed": ranking.gini >= floor_gini - 1e-12,
        "allow_below_floor": allow_below_floor,
    }
    if not gate["passed"] and floor_card and max_lines and floor_card.size > max_lines:
        gate["too_many_lines"] = floor_card.size
    return GatedSelection(ranking, gate, tie_se)


def refit_winner(
    dataset: Dataset,
    design: SelectionDesign,
    selection: GatedSelection,
    recipe: Recipe,
    card_grid: CardGrid | None,
    bins: BinnedDataset | None,
    tuned_ceiling: TunedCeiling | None,
    teacher_predictions: Sequence[Predictions],
) -> dict[str, Any] | None:
    """Train and compile the selected configuration on Fit ∪ Select; None if the floor blocks it."""
    if not selection.should_ship:
        return None
    winner, rows = selection.ranking.selected, make_guard(dataset, design).rows(*BEFORE_REPORT)
    tree_settings: dict[str, Any] = {
        "backend": recipe.backend,
        "learning_rate": recipe.learning_rate,
    }
    provenance: Provenance = {
        "seed": design.seed,
        "parts": design.partitions.to_provenance(),
        "ceiling": {"kind": "asserted"} if tuned_ceiling is None else dict(tuned_ceiling.record),
        "soft_targets": {
            "used": winner.alpha < 1,
            "cross_fitted": "asserted" if tuned_ceiling is None else True,
            "fits": 0 if tuned_ceiling is None else len(teacher_predictions),
        },
        "selection": {
            **asdict(winner),
            **({"min_bin_share": card_grid.min_bin_share} if card_grid else tree_settings),
            "method": design.method,
            "configurations": len(selection.ranking.curve),
            "select_gini": round_metric(selection.ranking.gini),
            "tie_rule": winner.tie_rule,
            "tie_se": selection.tie_se,
            "draws": BOOTSTRAP_DRAWS,
        },
        "floor": selection.floor,
        "report": {"reads": 0},
    }
    soft_targets = compute_soft_targets(design.before_report, teacher_predictions)
    seed = derive_seed(design.seed, "trees")
    return compile_candidate(
        selection.ranking, rows, soft_targets, recipe, seed, bins, provenance, card_grid
    )


def refit_ceiling(
    dataset: Dataset,
    design: SelectionDesign,
    tuned_ceiling: TunedCeiling,
    bins: BinnedDataset | None,
) -> CeilingPredictor:
    """Fit the ceiling on Fit ∪ Select. Fewer rows than the artifact's would inflate retention."""
    guard = _make_ceiling_guard(dataset, design, tuned_ceiling, bins)
    return tuned_ceiling.fit(guard.rows(*BEFORE_REPORT), bins)


def refit_floor(dataset: Dataset, design: SelectionDesign, recipe: Recipe) -> Card:
    return fit_floor(make_guard(dataset, design).rows(*BEFORE_REPORT), recipe.monotone)


def compile_floor(
    dataset: Dataset, design: SelectionDesign, selection: GatedSelection, card: Card, recipe: Recipe
) -> dict[str, Any]:
    """Return the artifact document of the floor's `card`, calibrated on Fit ∪ Select."""
    rows = make_guard(dataset, design).rows(*BEFORE_REPORT)
    provenance: Provenance = {
        "seed": design.seed,
        "parts": design.partitions.to_provenance(),
        "soft_targets": {"used": False},
        "selection": {"model": "floor", "select_gini": selection.floor["select_gini"]},
        "report": {"reads": 0},
    }
    return build_card_document(card, rows, recipe, provenance)


def compute_soft_targets(
    index: np.ndarray, teacher_predictions: Sequence[Predictions]
) -> np.ndarray | None:
    """Return the mean of `teacher_predictions` for each row of `index`, or None if it is empty."""
    if not teacher_predictions:
        return None
    rows, probabilities = map(np.concatenate, zip(*teacher_predictions, strict=True))
    return np.bincount(rows, probabilities)[index] / np.bincount(rows)[index]


def _make_ceiling_guard(
    dataset: Dataset,
    design: SelectionDesign,
    tuned_ceiling: TunedCeiling,
    bins: BinnedDataset | None,
) -> LeakGuard:
    """Return a leak guard, without features if the ceiling trains on `bins`, to avoid a copy."""
    return make_guard(
        dataset.drop_features() if bins and tuned_ceiling.uses_bins else dataset, design
    )


def _get_round_rows(
    dataset: Dataset, design: SelectionDesign, round_index: int
) -> tuple[Rows, Rows]:
    train, held_out = design.get_round_indices(round_index)
    rows = make_guard(dataset, design).rows
    return rows(*design.train_parts, index=train), rows(*design.held_out_parts, index=held_out)
