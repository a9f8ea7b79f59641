"""The `Study` implementation of the whitebox study."""

from typing import TYPE_CHECKING, Literal

from distbench.studies.study import Study
from distbench.studies.whitebox.config import WhiteboxSettings

if TYPE_CHECKING:
    from distbench.data.dataset import Dataset
    from distbench.data.splits import RowSplit
    from distbench.engine.graph import Graph
    from distbench.studies.results import DatasetResults


class WhiteboxStudy(Study, WhiteboxSettings):
    """A validated config with `study: whitebox`."""

    study: Literal["whitebox"] = "whitebox"

    def build_graph(self, dataset: Dataset) -> Graph[DatasetResults]:
        from distbench.studies.whitebox.plan import build_whitebox_graph

        return build_whitebox_graph(
            dataset, self, self.seeds, gap_days=self.gap_days, timeout=self.timeout
        )

    def build_excluded_results(self, reason: str) -> DatasetResults:
        from distbench.studies.whitebox.plan import build_excluded_results

        return build_excluded_results(self, self.seeds, reason)

    def make_splits(self, dataset: Dataset) -> list[RowSplit]:
        from distbench.data.splits import split_dataset

        return [split_dataset(dataset, self.shares.model_dump(), self.seeds[0], self.gap_days)]

    @property
    def user_modules(self) -> list[str]:
        return [name for name, _ in self.ceiling.factory.versions] if self.ceiling.factory else []

    @property
    def code_hashes(self) -> list[str | None]:
        code = self.ceiling.factory
        return [code.sha256] if code and code.sha256 else []

    def list_worker_imports(self) -> list[str]:
        return self.preload


STUDY = WhiteboxStudy
