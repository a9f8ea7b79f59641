import numpy as np
import pytest

from distbench.compiler.checks.validate import validate
from distbench.core.errors import InputError
from distbench.data.stratified_assignment import assign_parts
from distbench.metrics.discrimination import compute_gini
from distbench.studies.whitebox.sweep import sweep_whitebox


@pytest.fixture(scope="module")
def parts(loan_factory):
    return [loan_factory(600, seed) for seed in range(3)]


def get_hygiene_check(sweep):
    return validate(sweep.artifact.document)[10]


def test_missing_alpha_grid_warns(parts):
    with pytest.warns(UserWarning, match="No α grid"):
        sweep = sweep_whitebox(*parts, grid={"trees": [4, 8]})
    assert set(sweep.curve["alpha"]) == {1}
    assert get_hygiene_check(sweep).status == "passed"


@pytest.mark.parametrize("part_indices", [(0, 1), (0, 1, 1)])
def test_single_holdout_is_split_for_selection_and_reporting(part_indices, parts):
    with pytest.warns(UserWarning, match="both selection and evaluation"):
        sweep = sweep_whitebox(
            *(parts[index] for index in part_indices), grid={"alpha": 1, "trees": 8}
        )
    X, y = parts[1]
    half = assign_parts(y, None, [1, 1], np.random.default_rng(0))
    score = sweep.artifact.score(X)["score"].to_numpy()
    select_gini, report_gini = (
        compute_gini(y[half == index], score[half == index]) for index in (0, 1)
    )
    assert sweep.curve["select_gini"][sweep.curve["selected"]].item() == select_gini
    assert sweep.gini == report_gini != select_gini


@pytest.mark.filterwarnings("error")
def test_soft_targets_are_tried_without_an_alpha_grid(parts):
    sweep = sweep_whitebox(*parts, grid={"trees": 4, "depth": 1}, soft_targets=np.full(600, 0.2))
    assert sweep.curve["alpha"].tolist() == [0, 0.25, 0.5, 0.75, 1]


@pytest.mark.filterwarnings("error")
def test_soft_targets_fail_hygiene_unless_declared_cross_fitted(parts):
    options = {"grid": {"alpha": 0.5, "trees": 8}, "soft_targets": np.full(600, 0.2)}
    assert "not cross-fitted" in get_hygiene_check(sweep_whitebox(*parts, **options)).detail
    assert (
        get_hygiene_check(sweep_whitebox(*parts, **options, cross_fitted=True)).status == "passed"
    )
    with pytest.raises(InputError, match="needs `soft_targets`"):
        sweep_whitebox(*parts, grid={"alpha": 0.5})
