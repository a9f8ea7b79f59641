"""The protocol that every learner of the rules study implements."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, runtime_checkable

from distbench.data.dataset import Rows
from distbench.model.scorers import Model, Scorer

# The values that `tune` may try, by setting name. A built-in learner declares class attributes:
# - `search_space`: each sequence contains the default, and starts with the value that gives the
#   smallest model. The order of keys and values determines the order of the trials. It is not
#   named `space`, so that a plug-in that subclasses a built-in learner does not inherit one.
# - `size_setting` (optional): the setting that the study's `max_conditions` limits.
# - `select_only_settings` (optional): the settings that `generate` does not read. Trials that
#   differ only in these share one `generate` call.
type SearchSpace = Mapping[str, Sequence[Any]]


@dataclass(frozen=True)
class Choice:
    """The result of `Learner.select`: a model with additional values to record.

    Parameters
    ----------
    model : Scorer
        The selected model.
    facts : mapping of str to float, bool or str, optional
        Additional columns of the `results` table.
    curve : tuple of Model, optional
        The best model of each size. These are scored on the test rows for display only.
    """

    model: Scorer
    facts: Mapping[str, float | bool | str] = field(default_factory=dict)
    curve: tuple[Model, ...] = ()


@runtime_checkable
class Learner(Protocol):
    """A two-step fitting procedure. An instance holds settings and no fitted state.

    The study sets the alert threshold on the model that `select` returns. A learner whose models
    satisfy `rows.monotone` declares the attribute `obeys_monotone = True`. A plug-in declares the
    values that `tune` may try as the attribute `space`.
    """

    def generate(self, rows: Rows, seed: int) -> Any:
        """Learn candidates from the generate rows. Called once per fold.

        Parameters
        ----------
        rows : Rows
            The generate rows.
        seed : int
            The seed for every random draw.

        Returns
        -------
        object
            Any value. It is passed to `select`.
        """
        ...

    def select(self, generated: Any, rows: Rows, budget: float) -> Scorer | Choice:
        """Choose a model on the select rows. Called once per budget.

        Parameters
        ----------
        generated : object
            The result of `generate`.
        rows : Rows
            The select rows.
        budget : float
            The share of the rows' total weight that may be flagged.

        Returns
        -------
        Scorer or Choice
            The model, which must not depend on earlier calls with other budgets. If the same
            object is returned for several budgets, it is scored only once.
        """
        ...
