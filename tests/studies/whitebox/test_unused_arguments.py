"""A public function rejects an argument that would have no effect."""

import inspect
from functools import partial

import numpy as np
import pandas as pd
import pytest

import distbench
from distbench.compiler.recipe import Recipe
from distbench.model.scorers import Trees

X = pd.DataFrame({"amount": np.arange(300.0) % 50})
Y = np.arange(300) % 7 == 0
PARTS = dict(zip(["fit", "select", "report"], np.split(np.arange(300), 3), strict=True))

TRAIN = partial(distbench.train_whitebox, X, Y)
COMPILE = partial(distbench.compile_trees, Trees((0.0,)), X, Y)
SWEEP = partial(distbench.sweep_whitebox, (X, Y), (X, Y), grid={"alpha": 1})
SELECT = partial(distbench.compile_selected, X, Y)
PARTITION = partial(distbench.make_partitions, Y)


@pytest.mark.parametrize(
    ("function", "arguments", "name"),
    [
        (TRAIN, {"points": {}}, "points"),
        (TRAIN, {"reasons": {"amount": "High"}}, "reasons"),
        (TRAIN, {"missing": "reject"}, "missing"),
        (COMPILE, {"learning_rate": 0.1}, "learning_rate"),
        (COMPILE, {"backend": "classic"}, "backend"),
        (SWEEP, {"grid": {"alpha": 1, "lines": 10}}, "grid.lines"),
        (SWEEP, {"cross_fitted": True}, "cross_fitted"),
        (SELECT, {"gap_days": 30}, "gap_days"),
        (SELECT, {"date_format": "%Y"}, "date_format"),
        (SELECT, {"partitions": PARTS, "shares": {"fit": 0.5}}, "shares"),
        (PARTITION, {"gap_days": 30}, "gap_days"),
        (PARTITION, {"explicit": PARTS, "shares": {"fit": 0.5}}, "shares"),
        (partial(distbench.validate, {}), {"y": Y}, "y"),
    ],
)
def test_unused_argument_is_rejected(function, arguments, name):
    with pytest.raises(distbench.InputError, match=f"`{name}` has no effect"):
        function(**arguments)


@pytest.mark.parametrize("name", ["train_whitebox", "compile_trees", "sweep_whitebox"])
def test_keyword_defaults_match_the_config_defaults(name):
    parameters = inspect.signature(getattr(distbench, name)).parameters
    keys = parameters.keys() & Recipe.model_fields.keys()
    assert keys
    for key in keys:
        assert parameters[key].default == (getattr(Recipe(), key) or None), key
