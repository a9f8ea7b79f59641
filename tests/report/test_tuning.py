from distbench.report.render.blocks import Table
from distbench.report.rules.sections.tuning import build_tuning_tables
from distbench.report.view import load_view


def test_tuned_settings_are_counted_in_html_and_mlflow(synthetic):
    results = synthetic.make_results(
        {"figs": (0.6, 5), "b": (0.5, 3)}, seeds=1, budgets=(0.01, 0.05)
    )
    choices = ['{"max_rules": 4}', '{"max_rules": 4}', '{"max_rules": 8}', "{}", "{}", "{}"]
    results[["lift", "average_precision", "amount_recall", "features"]] = 1.0
    view = load_view(synthetic.make_run(results=results.assign(tuned=choices + [None] * 6)))
    view.manifest["config"]["learners"] = [{"name": "figs", "label": "figs"}]
    view.manifest["learners"] = {"figs": {"max_rules": 12, "max_trees": 2}}
    figs, other = view.build_mlflow_children()[1]
    assert figs.params == {
        "dataset": "claims",
        "learner": "figs",
        "max_trees": 2,
        "max_rules": "tuned",
        "max_rules_at_1pct": "4 ×1, 8 ×1, 12 ×1",
        "max_rules_at_5pct": "12 ×2, 4 ×1",
    }
    assert other.params.keys() == {"dataset", "learner"}
    (section,) = (section for section in view.build_sections() if section.title == "Tuning")
    table = section.blocks[1].panes["Budget 5%"][0]
    assert isinstance(table, Table) and table.rows == [["figs", "max_rules", "default ×2, 4 ×1"]]


def test_redacted_number_and_tuned_secret_are_reported_as_redacted(synthetic):
    tuned = '{"size": <redacted>, "password": "hunter22"}'
    view = load_view(
        synthetic.make_run(results=synthetic.make_results({"a": (0.6, 5)}).assign(tuned=tuned))
    )
    (table,) = build_tuning_tables(view.rankings[0], {})
    assert [row[2] for row in table.rows] == ["<redacted> ×9"] * 2


def test_opaque_learner_with_size_is_plotted_but_not_best(synthetic):
    results = synthetic.make_results({"net": (0.9, 12), "figs": (0.5, 3)}, seeds=1)
    results.loc[results["learner"] == "net", "model_text"] = ""
    view = load_view(synthetic.make_run(results=results))
    assert ">net (ref.)<" in view.build_sections()[0].blocks[0].blocks[0].svg
    assert view.rankings[0].best_learner == "figs"
