from xml.etree.ElementTree import fromstring

from distbench.metrics.ranking import build_rankings
from distbench.report.rules import figures
from distbench.report.rules.sections.ablations import build_ablation_tables


def make_amount_ranking(synthetic):
    """Return results and their ranking, with recalls of 70% and 50% and amount recall of 20%."""
    results = synthetic.make_results({"frontier": (0.7, 8), "figs": (0.5, 12)}).assign(
        amount_recall=0.2
    )
    return results, build_rankings(results, {"maximise": "amount"})[0]


def extract_texts(figure):
    return [text.text for text in fromstring(figure.svg).iterfind(".//{*}text")]


def test_size_curves_use_amount_when_maximising_amount(synthetic):
    results, ranking = make_amount_ranking(synthetic)
    curves = results.query("learner == 'frontier'").assign(conditions=[1, 2, 3] * 3, fold=0)
    colours = figures.assign_colours([ranking])
    labels = extract_texts(*figures.plot_recall_by_conditions(ranking, curves, colours))
    assert {"Value in budget, on test", "frontier by size"} <= set(labels)
    assert max(float(text[:-1]) for text in labels if text.endswith("%") and " " not in text) < 30
    legacy_curves = curves.drop(columns="amount_recall")
    assert "frontier by size" not in extract_texts(
        *figures.plot_recall_by_conditions(ranking, legacy_curves, colours)
    )


def test_ablations_use_amount_when_maximising_amount(synthetic):
    results, ranking = make_amount_ranking(synthetic)
    (table,) = build_ablation_tables(results.assign(study="path", arm=results["learner"]), ranking)
    assert table.header[1] == "Value in budget"
    assert [str(row[1]) for row in table.rows] == ["20.0%", "20.0%"]


def test_constant_difference_is_labelled_untestable(synthetic):
    _, ranking = make_amount_ranking(synthetic)
    labels = extract_texts(*figures.plot_differences(ranking, figures.assign_colours([ranking])))
    assert "+0.0, no test possible" in labels
