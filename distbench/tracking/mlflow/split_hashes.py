"""Hashes of a run's splits, which show whether two runs can be compared fold by fold."""

from distbench.model.json_file import read_json
from distbench.tracking.run_directory import RunFolder

# Logged to MLflow in place of the `splits` table, which has one row per data row.
SPLIT_HASHES_FILE_NAME = "split_hashes.json"


def read_split_hashes(run_directory: RunFolder) -> dict[tuple[str, int], str]:
    """Return a hash of the assignment of rows to folds and splits, by dataset and seed."""
    import pandas as pd

    if (path := run_directory.local_path / SPLIT_HASHES_FILE_NAME).exists():
        entries = read_json(path, "split hashes")["splits"]
        return {(dataset, seed): digest for (dataset, seed), digest in entries}
    if (table := run_directory.table("splits")).empty:
        return {}
    content = table[[name for name in ("fold", "row", "part") if name in table]]
    hashes = pd.util.hash_pandas_object(content, index=False)
    sums = hashes.groupby([table["dataset"], table["seed"]], observed=True).sum()
    return {(dataset, int(seed)): f"{digest:016x}" for (dataset, seed), digest in sums.items()}
