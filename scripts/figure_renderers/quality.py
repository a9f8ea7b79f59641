"""Renders the model quality results in docs/results as Markdown and SVG."""

import json

import pandas as pd
from matplotlib.axes import Axes

from distbench.report.render import canvas
from figure_renderers.markdown import RESULTS, format_table

PRIMARY_METRIC = "recall_in_budget"
CARD_MODEL_LABELS = {
    "card_40": "Card",
    "ceiling": "Ceiling",
    "trees": "Trees",
    "compileml": "CompileML",
    "ebm_light": "Light EBM",
    "floor": "Floor",
    "optbinning": "optbinning",
}
METRIC_HEADINGS = {
    PRIMARY_METRIC: "Recall in budget",
    "recall": "Recall",
    "mean_rank": "Mean rank",
    "alert_rate": "Alert rate",
    "conditions": "Conditions",
}
MANY_POSITIVES = 200
DEVELOPMENT_DATASETS = ["diabetes_130", "mammography", "oil_spill", "pc1", "satellite", "sick"]


def load_means(run: str) -> pd.DataFrame:
    return pd.read_csv(RESULTS / run / "means.csv")


def format_metric(metric: str, value: float) -> str:
    if metric == "conditions":
        return f"{value:,.1f}" if value < 100 else f"{value:,.0f}"
    return format(value, {"mean_rank": ".2f", "alert_rate": ".2%"}.get(metric, ".3f"))


def render_learner_table(run: str, *additional_metrics: str) -> str:
    """Return each learner's recall in budget, `additional_metrics` and size at both budgets."""
    results = load_means(run).groupby(["budget", "learner"]).mean(numeric_only=True)
    ranks = pd.read_csv(RESULTS / run / "ranks.csv").set_index(["budget", "learner"])["mean_rank"]
    results["mean_rank"] = ranks
    metrics = [PRIMARY_METRIC, *additional_metrics, "conditions"]
    headings = ["Learner"]
    rows = {name: [f"`{name}`"] for name in ranks[0.05].sort_values(kind="stable").index}
    for budget in (0.05, 0.01):
        first_heading, *other_headings = (METRIC_HEADINGS[metric] for metric in metrics)
        headings += [f"{budget:.0%}: {first_heading}", *other_headings]
        for name, row in rows.items():
            row += [format_metric(metric, results.loc[budget, name][metric]) for metric in metrics]
    return format_table(headings, rows.values())


def render_friedman_tests(run: str) -> str:
    pairs, lines = pd.read_csv(RESULTS / run / "pairs.csv"), []
    for test in pd.read_csv(RESULTS / run / "friedman.csv")[::-1].itertuples():
        significant = pairs[
            (pairs["budget"] == test.budget) & (pairs["p_holm"] < 0.05) & pairs["ahead"]
        ]
        ahead = ", ".join(
            f"`{name}`" for name in significant.query("learner == 'frontier'")["other"]
        )
        behind = ", ".join(
            f"`{name}`" for name in significant.query("other == 'frontier'")["learner"]
        )
        lines.append(
            f"- At {test.budget:.0%}: Friedman's χ² = {test.chi2:.1f}, Iman–Davenport F = "
            f"{test.f:.1f}, p = {test.p:.1g}; the critical difference is "
            f"{test.critical_difference:.2f}. By Wilcoxon's test with Holm's correction, "
            f"`frontier` is ahead of {ahead or 'no learner'}, and behind {behind or 'none'}."
        )
    return "\n".join(lines)


def render_comparison(run: str) -> str:
    table = render_learner_table(run, "mean_rank", "alert_rate")
    return f"{table}\n\n{render_friedman_tests(run)}"


def render_dataset_table() -> str:
    results, rows = load_means("tuned").query("budget == 0.05").set_index("learner"), []

    def format_result(result: pd.Series, best: float) -> str:
        bold = "**" if result[PRIMARY_METRIC] == best else ""
        return f"{bold}{result[PRIMARY_METRIC]:.3f}{bold} ({result['conditions']:.0f})"

    for name, dataset_results in results.groupby("dataset"):
        scores = dataset_results[PRIMARY_METRIC]
        interpretable_scores, ceiling = scores.drop("gbm_ceiling"), scores["gbm_ceiling"]
        best = interpretable_scores.max()
        best_other = interpretable_scores.drop(["frontier", "iguanas"]).idxmax()
        frontier_text, iguanas_text, other_text = (
            format_result(dataset_results.loc[learner], best)
            for learner in ("frontier", "iguanas", best_other)
        )
        rows.append(
            (name, frontier_text, iguanas_text, f"`{best_other}` {other_text}", f"{ceiling:.3f}")
        )
    return format_table(["Dataset", "`frontier`", "`iguanas`", "Best other", "`gbm_ceiling`"], rows)


def has_many_positives(results: pd.DataFrame) -> pd.Series:
    """Return the mask of the rows of `results` whose dataset has at least `MANY_POSITIVES`."""
    tables = json.loads((RESULTS / "tuned/manifest.json").read_text())["datasets"]
    return results["dataset"].map(lambda name: tables[name]["positives"] >= MANY_POSITIVES)


def render_frontier_table() -> str:
    results, rows = load_means("tuned").query("budget == 0.05"), []
    is_development = results["dataset"].isin(DEVELOPMENT_DATASETS)
    has_many = has_many_positives(results)
    subsets = {
        "Used in development": results[is_development],
        "Held out": results[~is_development],
        f"With {MANY_POSITIVES} positives or more": results[has_many],
        "With fewer": results[~has_many],
    }
    for subset_name, subset in subsets.items():
        mean, names = subset.groupby("learner").mean(numeric_only=True), set(subset["dataset"])
        frontier_score, iguanas_score, ceiling = mean.loc[
            ["frontier", "iguanas", "gbm_ceiling"], PRIMARY_METRIC
        ]
        size = mean["conditions"]
        rows.append(
            (
                f"{subset_name} ({len(names)})",
                f"{frontier_score:.3f} ({size['frontier']:.1f})",
                f"{iguanas_score:.3f} ({size['iguanas']:.1f})",
                f"{ceiling:.3f}",
                f"{frontier_score / ceiling:.1%}",
            )
        )
    headings = ["Datasets", "`frontier`", "`iguanas`", "`gbm_ceiling`"]
    return format_table([*headings, "Share of the ceiling"], rows)


def render_quality_headline() -> str:
    results = load_means("tuned").query("budget == 0.05")
    mean = results.groupby("learner").mean(numeric_only=True)
    frontier, iguanas, rulefit, ceiling = (
        mean.loc[name] for name in ("frontier", "iguanas", "rulefit", "gbm_ceiling")
    )
    large_datasets = (
        results[has_many_positives(results)]
        .groupby("learner")[PRIMARY_METRIC]
        .agg(["mean", "size"])
    )
    large_means, large_count = large_datasets["mean"], large_datasets["size"]["frontier"]
    return (
        f"Over {results['dataset'].nunique()} whole public tables at a 5% budget, with every "
        f"learner tuned, `frontier` catches **{frontier[PRIMARY_METRIC]:.1%}** of the positives "
        f"with {frontier['conditions']:.0f} conditions; Iguanas {iguanas[PRIMARY_METRIC]:.1%} with "
        f"{iguanas['conditions']:.0f}; RuleFit {rulefit[PRIMARY_METRIC]:.1%} with "
        f"{rulefit['conditions']:.0f}; LightGBM {ceiling[PRIMARY_METRIC]:.1%}. On the "
        f"{large_count} tables with {MANY_POSITIVES} positives or more, `frontier` catches "
        f"{large_means['frontier']:.1%} and LightGBM {large_means['gbm_ceiling']:.1%}."
    )


def load_compileml_comparison() -> pd.DataFrame:
    """Return the mean Gini by dataset of distbench's trees, `gini`, and CompileML, `peer_gini`."""
    results = pd.read_csv(RESULTS / "whitebox-compileml.csv")
    return results.groupby("table", sort=False)[["gini", "peer_gini"]].mean()


def render_whitebox_summary() -> str:
    reference = pd.read_csv(RESULTS / "whitebox-reference.csv")
    mean = load_compileml_comparison().mean()
    return (
        f"On the reference data, over {len(reference)} seeds, retention averages "
        f"{reference['retention_pct'].mean():.1f}% and the floor ratio "
        f"{reference['floor_ratio_pct'].mean():.1f}%. On the real datasets below, the trees' mean "
        f"Report Gini is {mean['gini'] / mean['peer_gini'] - 1:.1%} above CompileML's."
    )


def load_card_metrics() -> tuple[pd.DataFrame, pd.Series]:
    """Return the Gini by table and model, and each model's mean line count."""
    results = pd.read_csv(RESULTS / "cards.csv")
    ginis = results.pivot_table("gini", "table", "model", sort=False)
    lines = results.groupby("model")["lines"].mean()
    study = results[results["model"] == "card_40"]
    for reference in ("ceiling", "floor"):
        ginis[reference] = study.groupby("table")[f"{reference}_gini"].mean()
    lines["floor"] = study["floor_lines"].mean()
    return ginis, lines


def render_card_table() -> str:
    ginis, lines = load_card_metrics()
    ginis["compileml"] = load_compileml_comparison()["peer_gini"]
    ginis.loc["**Mean**"] = mean = ginis.mean()
    displayed = ginis[list(CARD_MODEL_LABELS)]
    rows = [(name, *(f"{gini:.3f}" for gini in row)) for name, *row in displayed.itertuples()]
    rows.append(
        (
            "**Lines**",
            *(f"{lines[model]:,.0f}" if model in lines else "" for model in CARD_MODEL_LABELS),
        )
    )
    card_gini = mean["card_40"]
    return (
        f"At `max_lines: 40` the card keeps {card_gini / mean['ceiling']:.1%} of the ceiling's "
        f"mean Report Gini. That is {card_gini / mean['optbinning'] - 1:.1%} above optbinning's, "
        f"in {lines['card_40'] / lines['optbinning']:.0%} of its lines.\n\n"
        + format_table(["Dataset", *CARD_MODEL_LABELS.values()], rows)
    )


@canvas.as_svg
def draw_card_chart() -> Axes:
    ginis, lines = load_card_metrics()
    mean = ginis.mean()
    titles = "Gini against lines", f"Means over {len(ginis)} tables, on the Report rows."
    axes = canvas.create_axes(titles, 430, "Lines", "Gini")
    ticks = [10, 30, 100, 300, 1_000, 3_000, 10_000]
    axes.set(xscale="log", xlim=(7, 1.6 * max(lines.max(), 1_000)))
    ticks = [tick for tick in ticks if tick < axes.get_xlim()[1]]
    axes.set_xticks(ticks, [f"{tick:,}" for tick in ticks])
    axes.minorticks_off()
    canvas.set_axis_range(axes.yaxis, [mean.min(), mean.max() + 0.004], as_percent=False)
    axes.axhline(mean["ceiling"], ls="--", color=canvas.GREY)
    card_lines = lines.filter(like="card_").sort_values()
    axes.plot(card_lines, mean[card_lines.index], "o-", color=canvas.BLUE, ms=9)
    labels = {"ceiling": (10, "Ceiling", canvas.GREY)}
    for model, size in lines.items():
        color = canvas.BLUE if model in card_lines else canvas.ORANGE
        axes.plot(size, mean[model], "o", color=color, ms=9)
        name = (
            model.replace("card_", "Card of ") if model in card_lines else CARD_MODEL_LABELS[model]
        )
        labels[model] = size, name, color
    for model, (size, name, color) in labels.items():
        x, y = axes.transData.transform((size, mean[model]))
        if model in ("card_10", "card_20", "optbinning"):  # the space above these is occupied
            canvas.draw_text(axes, x + 12, y - 2, name, color=color)
        else:
            canvas.draw_text(axes, x, y + 16, name, "center", color=color)
    return axes
