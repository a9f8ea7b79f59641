"""Benchmarks for interpretable models on tables with a rare outcome.

Names are imported on first use, so `import distbench` loads neither Ray, MLflow nor NumPy.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from distbench.compiler.checks.validate import validate as validate
    from distbench.compiler.document import compile_trees as compile_trees
    from distbench.compiler.extraction import extract_trees as extract_trees
    from distbench.core.errors import InputError as InputError, RunError as RunError
    from distbench.data.guard import LeakError as LeakError, LeakGuard as LeakGuard
    from distbench.data.synthetic import (
        reference_data as reference_data,
        smoke_table as smoke_table,
    )
    from distbench.export.sql.model_query import to_sql as to_sql
    from distbench.learners.card.estimator import CardClassifier as CardClassifier
    from distbench.learners.frontier.estimator import FrontierClassifier as FrontierClassifier
    from distbench.metrics.rule_quality import (
        laplace as laplace,
        lift as lift,
        m_estimate as m_estimate,
        wracc as wracc,
    )
    from distbench.model.conditions import Rule as Rule
    from distbench.model.model_file import (
        decide as decide,
        load_model as load_model,
        score_batch as score_batch,
    )
    from distbench.model.scorers import (
        RuleSet as RuleSet,
        count_conditions as count_conditions,
        count_features as count_features,
    )
    from distbench.report.generation import make_report as make_report
    from distbench.studies.whitebox.config import default_grid as default_grid
    from distbench.studies.whitebox.fitting.candidates import Configuration as Configuration
    from distbench.studies.whitebox.fitting.selection import choose as choose
    from distbench.studies.whitebox.fitting.training import train_whitebox as train_whitebox
    from distbench.studies.whitebox.partitions import make_partitions as make_partitions
    from distbench.studies.whitebox.selected import compile_selected as compile_selected
    from distbench.studies.whitebox.sweep import sweep_whitebox as sweep_whitebox
    from distbench.tracking.run_directory import RunFolder as RunFolder
    from distbench.workflow.evaluation import evaluate as evaluate
    from distbench.workflow.reproduce import reproduce as reproduce
    from distbench.workflow.run import run as run
    from distbench.workflow.ship import ship as ship

__version__ = "0.3.0.dev0"

_NAMES_BY_MODULE = {
    "core.errors": ["InputError", "RunError"],
    "workflow.run": ["run"],
    "workflow.reproduce": ["reproduce"],
    "workflow.evaluation": ["evaluate"],
    "workflow.ship": ["ship"],
    "report.generation": ["make_report"],
    "tracking.run_directory": ["RunFolder"],
    "model.model_file": ["load_model", "score_batch", "decide"],
    "export.sql.model_query": ["to_sql"],
    "model.scorers": ["count_conditions", "count_features", "RuleSet"],
    "model.conditions": ["Rule"],
    "metrics.rule_quality": ["lift", "wracc", "laplace", "m_estimate"],
    "studies.whitebox.selected": ["compile_selected"],
    "studies.whitebox.partitions": ["make_partitions"],
    "studies.whitebox.config": ["default_grid"],
    "studies.whitebox.fitting.training": ["train_whitebox"],
    "compiler.extraction": ["extract_trees"],
    "compiler.document": ["compile_trees"],
    "studies.whitebox.fitting.candidates": ["Configuration"],
    "studies.whitebox.fitting.selection": ["choose"],
    "studies.whitebox.sweep": ["sweep_whitebox"],
    "compiler.checks.validate": ["validate"],
    "learners.card.estimator": ["CardClassifier"],
    "learners.frontier.estimator": ["FrontierClassifier"],
    "data.synthetic": ["reference_data", "smoke_table"],
    "data.guard": ["LeakGuard", "LeakError"],
}
_MODULE_BY_NAME = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names}
__all__ = sorted(_MODULE_BY_NAME)


if not TYPE_CHECKING:  # so that type checkers report a misspelt name

    def __getattr__(name: str) -> Any:
        if name not in _MODULE_BY_NAME:
            raise AttributeError(f"module 'distbench' has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f"distbench.{_MODULE_BY_NAME[name]}"), name)
        return value


def __dir__() -> list[str]:
    return __all__
