"""The base class of all studies: the shared config keys and the interface that workflows call."""

from abc import abstractmethod
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self

from pydantic import Field, field_validator

from distbench import studies
from distbench.core.errors import InputError
from distbench.core.settings import (
    LocalPath,
    SettingsModel,
    StoragePath,
    format_object_name,
    require_distinct,
)
from distbench.data.source import Source
from distbench.learners.catalog import LearnerSpec

if TYPE_CHECKING:
    import pandas as pd

    from distbench.data.dataset import Dataset
    from distbench.data.load import LoadedDataset
    from distbench.data.splits import RowSplit
    from distbench.engine.graph import Graph
    from distbench.studies.results import DatasetResults, RefitRequest, RefitResult

type Seeds = Annotated[tuple[Annotated[int, Field(ge=0, lt=2**31)], ...], Field(min_length=1)]


class ExecutionSettings(SettingsModel):
    """Where and how a run executes. These keys affect no result and are not recorded."""

    out: StoragePath | None = None
    workers: int | None = Field(None, ge=1)
    address: str | None = None
    serial: bool = False
    cache: bool = True
    cache_dir: StoragePath | None = None
    mlflow: bool = True
    mlflow_rows: bool = False
    mirror: LocalPath | None = None
    run_name: str | None = Field(None, min_length=1, max_length=250, coerce_numbers_to_str=True)


class Study(ExecutionSettings):
    """A validated study config, and the operations that it defines on a dataset.

    Methods import their dependencies lazily, so that validating a config is fast.
    """

    status_tables: ClassVar[tuple[str, ...]] = ("results",)  # tables with a `status` column

    study: str
    datasets: tuple[Source, ...] = Field(min_length=1)
    seeds: Seeds = (0,)
    max_rows: int | None = Field(None, ge=100)
    min_positives: int = Field(40, ge=1)
    gap_days: int = Field(0, ge=0)
    timeout: float | None = Field(3600, gt=0)

    @abstractmethod
    def build_graph(self, dataset: Dataset) -> Graph[DatasetResults]:
        """Return the task graph for `dataset`, whose result is its tables and model documents."""

    @abstractmethod
    def build_excluded_results(self, reason: str) -> DatasetResults:
        """Return the planned result rows of a skipped dataset, marked `excluded` with `reason`."""

    def load_dataset(self, source: Source, max_rows: int | None = None) -> LoadedDataset:
        """Load `source`, subsampled to at most `max_rows` rows."""
        from distbench.data.load import load

        if source.live_rules:
            raise InputError(f"`live_rules` belongs to the rules study, not {self.study}.")
        return load(source, max_rows, self.mirror)

    def make_splits(self, dataset: Dataset) -> list[RowSplit]:
        """Return the first seed's splits, used to report the training set sizes before any fit."""
        return []

    def compute_statistics(self, results: pd.DataFrame) -> dict[str, pd.DataFrame]:
        """Return the tables that aggregate `results` across all datasets."""
        return {}

    def refit_model(self, request: RefitRequest) -> RefitResult:
        """Return the model that `ship` saves. Raises `InputError` if the study has no refit."""
        raise InputError(
            f"A {self.study} run's models are ready to ship, in its `models` directory."
        )

    @property
    def learner_specs(self) -> tuple[LearnerSpec, ...]:
        """The learners listed in the config."""
        return ()

    def resolve_learner_settings(self) -> dict[str, dict[str, Any]]:
        """Return each learner's validated settings by label, with defaults and before tuning."""
        return {}

    @property
    def user_modules(self) -> list[str]:
        """The libraries imported by user code other than learners, which a cluster must provide."""
        return []

    @property
    def code_hashes(self) -> list[str | None]:
        """The hashes of user code other than learners, which also determines the results."""
        return []

    def list_worker_imports(self) -> list[str]:
        """Return the modules that a worker of a private Ray instance imports at startup."""
        return []

    def map_learner_specs(self, transform: Callable[[LearnerSpec], LearnerSpec]) -> Self:
        """Return a copy of the config with `transform` applied to each learner spec."""
        return self

    @property
    def files(self) -> list[Path]:
        """The paths of the data files, live rules, plug-ins and fixed baselines."""
        dataset_files = [file for source in self.datasets for file in source.files]
        return list(
            dict.fromkeys(
                [*dataset_files, *(spec.file for spec in self.learner_specs if spec.file)]
            )
        )

    def map_file_paths(self, map_path: Callable[[Path], Path]) -> Self:
        """Return a copy of the config with `map_path` applied to each of `files`."""
        sources = tuple(source.map_paths(map_path) for source in self.datasets)
        study = self.model_copy(update={"datasets": sources})
        return study.map_learner_specs(
            lambda spec: spec.with_file(map_path(spec.file)) if spec.file else spec
        )

    def to_recorded_config(self) -> dict[str, Any]:
        """Return the keys that determine the results, as JSON values of a valid config."""
        config = self.model_dump(
            mode="json", exclude=set(ExecutionSettings.model_fields), fallback=format_object_name
        )
        config["datasets"] = [
            source.model_dump(mode="json", exclude_defaults=True) for source in self.datasets
        ]
        return {"study": self.study, **config}

    @field_validator("datasets")
    @classmethod
    def _check_distinct_names(cls, datasets: tuple[Source, ...]) -> tuple[Source, ...]:
        require_distinct(
            (source.dataset_name.lower() for source in datasets), " Give one of them a `name`."
        )
        return datasets

    @field_validator("seeds")
    @classmethod
    def _check_distinct_seeds(cls, seeds: tuple[int, ...]) -> tuple[int, ...]:
        require_distinct(seeds)
        return seeds


def discover_studies() -> dict[str, type[Study]]:
    """Return the `Study` subclass of each subpackage of `distbench.studies`, by package name."""
    names = (module.name for module in iter_modules(studies.__path__) if module.ispkg)
    return {name: import_module(f"{studies.__name__}.{name}.study").STUDY for name in names}
