import pandas as pd

from distbench.engine.graph import Graph, Shared, Task
from distbench.studies.results import DatasetResults
from distbench.studies.study import Study


def compute_rate(y, prior):
    return (y.sum() + prior) / (len(y) + 2 * prior)


class BaseRate(Study):
    prior: float = 0

    def build_graph(self, dataset):
        task = Task("rate", compute_rate, (Shared(dataset.y), self.prior))
        return Graph(
            [task], lambda outcomes: build_results(outcomes[task].status, outcomes[task].value)
        )

    def build_excluded_results(self, reason):
        return build_results("excluded", None)


def build_results(status, value):
    return DatasetResults({"results": pd.DataFrame([{"status": status, "rate": value}])})


STUDY = BaseRate
