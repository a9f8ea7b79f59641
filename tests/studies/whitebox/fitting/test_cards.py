import numpy as np
import pytest

from distbench.compiler.card import build_card_document
from distbench.core.errors import InputError
from distbench.core.settings import validate_settings
from distbench.data.arguments import build_rows
from distbench.model.artifact.runtime import Artifact
from distbench.studies.whitebox.config import WhiteboxSettings
from distbench.studies.whitebox.fitting.candidates import CardConfiguration
from distbench.studies.whitebox.fitting.cards import score_cards, train_card
from distbench.studies.whitebox.fitting.selection import choose
from distbench.studies.whitebox.selected import compile_selected
from distbench.training.cards.limits import list_card_sizes


@pytest.fixture(scope="module")
def card_selection(loans, quick_settings):
    X, y = loans
    X = X.assign(late=X.late.mask(np.arange(len(X)) % 9 == 0, -9))
    settings = quick_settings | {
        "grid": {"alpha": [0.5, 1]},
        "monotone": {"debt ratio": "increasing"},
    }
    with pytest.warns(UserWarning, match="look like codes: -9 in late"):
        result = compile_selected(X, y, max_lines=12, points={}, **settings)
    return result, result.report()


def test_card_outperforms_floor_within_max_lines_and_records_tie_rule(card_selection):
    result, metrics = card_selection
    curve, recorded = result.selection_curve, result.artifact.document["provenance"]["selection"]
    assert len(curve) == 2 * 4 * 2 and set(curve["max_lines"]) == {3, 6, 9, 12}
    assert curve["select_gini"][curve["selected"]].item() == curve["select_gini"].max()
    assert recorded["tie_se"] == 0 and "fewer lines" in recorded["tie_rule"]
    assert result.selected.pairs and metrics["gini"] > metrics["floor_gini"]
    assert metrics["lines"] == len(result.artifact.to_scorecard()) <= result.selected.max_lines
    assert metrics["floor_lines"] == len(result.floor.to_scorecard())
    assert metrics["floor_gini"] > 0.4 and result.cutoffs["score"].is_monotonic_decreasing
    status = {check.number: check.status for check in result.checks}
    assert {status[number] for number in (1, 2, 3, 9, 10, 11)} == {"passed"}


@pytest.mark.parametrize("precision", ["float64", "float32"])
def test_each_configuration_is_scored_as_its_artifact(loan_factory, precision):
    settings = WhiteboxSettings(max_lines=8, precision=precision)
    train, held_out = build_rows(*loan_factory(1200, 1)), build_rows(*loan_factory(400, 2))
    args = None, settings.card_grid, settings.recipe, 0
    for configuration, candidate in score_cards(train, held_out, 1.0, *args).items():
        document = build_card_document(train_card(configuration, train, *args), train, settings, {})
        scored = Artifact.from_document(document).score(held_out.X)
        assert (scored["score"] == candidate.score).all()
        assert (scored["probability_ppm"] == candidate.ppm).all()


def test_card_ties_prefer_alpha_one_then_fewer_lines_then_no_pairs():
    y = np.arange(200) % 3 == 0
    shapes = [(1, 20, True), (1, 40, False), (1, 40, True), (0.5, 10, False)]
    preferred = [CardConfiguration(*shape) for shape in shapes]
    for start, expected in enumerate(preferred):
        assert choose(dict.fromkeys(preferred[start:], np.arange(200)), y).selected == expected


def test_reason_for_undeclared_special_code_is_rejected(loans):
    with pytest.raises(InputError, match="no special code"):
        compile_selected(*loans, reasons={"age": {-8: "No age on file"}})


def test_the_default_grid_has_forty_cards():
    settings = WhiteboxSettings(max_lines=40)
    assert (
        len(settings.grid.alpha) * len(settings.card_grid.sizes) * len(settings.card_grid.pairs)
        == 40
    )
    assert list_card_sizes(3) == (2, 3)
    assert validate_settings(WhiteboxSettings, settings.model_dump()) == settings


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"max_lines": 1}, "max_lines"),
        ({"max_lines": 20, "grid": {"depth": 1}}, "setting of trees"),
        ({"max_lines": 20, "grid": {"lines": [10, 30]}}, "exceeds `max_lines`"),
        ({"max_lines": 20, "grid": {"monotone": False}}, "every declared direction"),
        ({"grid": {"pairs": False}}, "Set `max_lines` too"),
    ],
)
def test_ineffective_setting_is_rejected(settings, message):
    with pytest.raises(InputError, match=message):
        validate_settings(WhiteboxSettings, settings)
