"""The dataset × model table of the whitebox study, for a paper."""

from collections.abc import Collection

import pandas as pd

from distbench.metrics.comparison import (
    apply_holm_correction,
    compute_mean_ranks,
    run_corrected_t_test,
)
from distbench.report import significance
from distbench.report.formatting import format_number
from distbench.report.render.latex import PaperEntry, PaperRow, PaperTable

_RATIO_LABELS = {"retention_pct": "Retention", "floor_ratio_pct": "Floor ratio"}
_MODEL_LABELS = {
    "gini": "Whitebox",
    "ceiling_gini": "Ceiling",
    "floor_gini": "Floor",
    "incumbent_gini": "Incumbent",
}


def build_paper_tables(results: pd.DataFrame, dated_datasets: Collection[str]) -> list[PaperTable]:
    """Return the table of Gini by dataset and model, or an empty list without results.

    `dated_datasets` are split by date, so that every seed has the same split.
    """
    rows = results.dropna(subset="gini")
    if rows.empty:
        return []
    models = [key for key in _MODEL_LABELS if rows[key].notna().any()]
    is_single_seed = results["seed"].nunique() == 1
    ratios = [ratio for ratio in _RATIO_LABELS if is_single_seed and rows[ratio].notna().any()]
    table_rows: list[PaperRow] = []
    for dataset, planned in results.groupby("dataset", sort=False):
        seed_results = planned.dropna(subset="gini")
        entries = _build_gini_entries(
            seed_results, models, not is_single_seed, dataset in dated_datasets
        )
        entries += [_build_ratio_entry(planned.iloc[0], ratio) for ratio in ratios]
        label = f"{dataset} †" if len(seed_results) < len(planned) else dataset
        table_rows.append((label, entries))
    caption = ["Gini on the Report rows."]
    if is_single_seed:
        caption.append(
            "Retention and floor ratio: the whitebox model's Gini in percent of the ceiling's and "
            "the floor's, with 95% bootstrap intervals. One seed allows no test within a row."
        )
    else:
        caption.append(
            f"Mean ± standard deviation over {results['seed'].nunique()} seeds. "
            f"{significance.WORSE}, {significance.BETTER}: worse or better than the whitebox model "
            "at the 5% level, by Nadeau and Bengio's corrected t-test, two-sided, with Holm's "
            "correction within the row."
        )
    if any(
        significance.UNTESTED in entry.markers for _, entries in table_rows for entry in entries
    ):
        caption.append(
            f"{significance.UNTESTED}: no test is possible, as the split or the gap never varies."
        )
    if len(rows) < len(results):
        caption.append("† Seeds that gave no whitebox model are left out.")
    totals, test_note = _build_total_rows(
        rows.groupby("dataset")[models].mean().rename(columns=_MODEL_LABELS)
    )
    header = [_MODEL_LABELS[key] for key in models]
    header += [_RATIO_LABELS[ratio] for ratio in ratios]
    return [PaperTable("table", " ".join([*caption, test_note]), header, table_rows, totals)]


def _build_gini_entries(
    seed_results: pd.DataFrame, models: list[str], should_test: bool, is_split_by_date: bool
) -> list[PaperEntry]:
    """Return the mean Gini of each of `models` on one dataset.

    With `should_test`, each baseline is marked by its t-test against the whitebox model.
    """
    baselines = [key for key in models[1:] if should_test and seed_results[key].notna().any()]
    test_train_ratio = (
        seed_results["report_rows"].mean()
        / (seed_results["fit_rows"] + seed_results["select_rows"]).mean()
    )
    differences = [(seed_results[key] - seed_results["gini"]).dropna() for key in baselines]
    # A split by date is identical for every seed, so the seeds count as one sample.
    tests = [
        run_corrected_t_test(
            [difference.mean()] if is_split_by_date else difference, test_train_ratio
        )
        for difference in differences
    ]
    adjusted = apply_holm_correction([test.p for test in tests])
    markers = {
        key: significance.choose_marker(test.mean, p)
        for key, test, p in zip(baselines, tests, adjusted, strict=True)
    }
    return [
        PaperEntry(
            format_number(seed_results[key].mean()),
            f"±{seed_results[key].std():.3f}" if seed_results[key].count() > 1 else "",
            markers.get(key, ""),
        )
        for key in models
    ]


def _build_ratio_entry(run: pd.Series, ratio: str) -> PaperEntry:
    estimate, low, high = (run[ratio + suffix] for suffix in ("", "_low", "_high"))
    return PaperEntry(
        format_number(estimate, ".1f"), "" if pd.isna(low) else f"[{low:.1f}, {high:.1f}]"
    )


def _build_total_rows(means: pd.DataFrame) -> tuple[list[PaperRow], str]:
    """Return the summary rows of the table, and the caption's sentence on their markers."""
    scores = means.dropna(axis=1)
    if min(scores.shape) < 2:
        return [], ""
    markers, test_note = significance.compute_rank_markers(
        scores, baseline := _MODEL_LABELS["gini"]
    )
    ranks = compute_mean_ranks(scores).reindex(means.columns)
    rank_entries = [
        PaperEntry(
            format_number(rank, ".2f"),
            "",
            markers.get(name, ""),
            bool(markers) and name == baseline,
        )
        for name, rank in ranks.items()
    ]
    return [
        ("Mean", [PaperEntry(format_number(mean)) for mean in means.mean(skipna=False)]),
        ("Mean rank", rank_entries),
    ], test_note
