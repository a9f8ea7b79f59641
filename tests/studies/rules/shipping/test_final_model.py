"""The cross-validated metrics stored with a shipped model describe that model."""

import numpy as np
import pandas as pd
import pytest

import distbench
from distbench.model.conditions import Compare, Rule
from distbench.model.scorers import RuleSet

QUICK = {"serial": True, "mlflow": False, "cache": False, "seeds": [0]}


def generate_cases(rows):
    rng = np.random.default_rng(0)
    x = rng.normal(size=rows)
    return pd.DataFrame({"x": x.round(4), "y": rng.random(rows) < 1 / (1 + np.exp(3.5 - 2 * x))})


def run_study(frame, learner, budget, **roles):
    frame.to_parquet("cases.parquet")
    source = {"path": "cases.parquet", "target": "y", **roles}
    return distbench.run({"datasets": [source], "learners": [learner], "budgets": [budget]} | QUICK)


UNSTABLE_LEARNER = """
from distbench.model.conditions import Compare, Rule
from distbench.model.scorers import RuleSet

class Unsteady:
    def generate(self, rows, seed):
        op, cut = (">", 1.7) if len(rows) < 1400 or len(rows) > {good_from} else {bad}
        return RuleSet((Rule((Compare("x", op, cut),)),))

    def select(self, rules, rows, budget):
        return rules
"""


@pytest.mark.parametrize("bad", [(">", 3.0), (">", 0.0), ("<", -1.7)], ids=["few", "many", "wrong"])
def test_refit_outside_cv_range_is_retried_or_rejected(working_directory, bad):
    frame = generate_cases(3000)
    (working_directory / "later.py").write_text(UNSTABLE_LEARNER.format(good_from=2100, bad=bad))
    shipped = distbench.ship(run_study(frame, "later.py", "5%"), "later", "5%").model
    assert shipped.model == RuleSet((Rule((Compare("x", ">", 1.7),)),))
    assert shipped.metadata["fits"] == 3

    (working_directory / "never.py").write_text(UNSTABLE_LEARNER.format(good_from=3000, bad=bad))
    with pytest.raises(distbench.RunError, match="would not be true"):
        distbench.ship(run_study(frame, "never.py", "5%"), "never", "5%", out="model.json")
    assert not (working_directory / "model.json").exists()


@pytest.mark.parametrize("calendar", ["daily", "typo", "weekdays", "gap"])
def test_a_daily_budget_holds_on_days_with_cases(working_directory, calendar):
    days = pd.date_range("2025-01-01", periods=60, freq="B" if calendar == "weekdays" else "D")
    frame = generate_cases(12_000).assign(filed=np.repeat(days, 200))
    late = {"typo": 11_999, "gap": 10_000}.get(calendar, 12_000)
    frame.loc[late:, "filed"] += pd.DateOffset(years=1)
    run = run_study(frame, "frontier", "10/day", date="filed")
    assert run.results["budget_rate"].to_numpy() == pytest.approx(0.05, rel=0.01)

    alerts = run.table("alerts").assign(day=lambda a: frame["filed"].to_numpy()[a["row"]])
    busiest = alerts.groupby(["fold", "day"]).size().groupby("fold").max()
    assert run.results["busiest_day_alerts"].tolist() == busiest.tolist()
    assert "alerts a day, and" in (run.path / "report.html").read_text()

    model = distbench.ship(run, "frontier", "10/day").model
    assert distbench.score_batch(model, frame)["alert"].sum() / 60 == pytest.approx(10, abs=2.5)
    assert model.metadata["cross_validated"]["alerts_a_day"] == pytest.approx(10, abs=2.5)


def test_monthly_dates_count_as_full_months(working_directory):
    months = pd.date_range("2025-01-01", periods=10, freq="MS")
    run = run_study(
        generate_cases(6200).assign(m=np.repeat(months, 620)), "decision_tree", "1/day", date="m"
    )
    assert run.results["budget_rate"].to_numpy() == pytest.approx(0.05)


def test_oracle_recall_matches_labels(working_directory):
    frame = generate_cases(3000).assign(paid=np.random.default_rng(1).exponential(100, 3000))
    run = run_study(frame, "decision_tree", "1%", amount="paid")
    splits = run.table("splits").query("fold == 0 and part == 'test'")
    paid = frame.iloc[splits["row"]].query("y")["paid"]
    first = run.results.iloc[0]
    assert first["most_recall"] == pytest.approx(10 / len(paid), rel=0.01)
    assert first["most_amount_recall"] == pytest.approx(paid.nlargest(10).sum() / paid.sum(), 0.01)
    assert "no model could catch more than" in (run.path / "report.html").read_text()


def test_a_flag_adds_to_the_columns_that_a_config_drops(run_cli, working_directory):
    generate_cases(3000).assign(gender=[0, 1] * 1500, noise=[0, 1, 2] * 1000).to_csv(
        "a.csv", index=False
    )
    (working_directory / "c.yaml").write_text(
        "datasets: [{path: a.csv, target: y, drop: [gender]}]"
    )
    printed = run_cli("run", "c.yaml", "--drop", "noise", "--dry-run", "--learners", "corels")
    assert [line.split(": ")[1] for line in printed.splitlines() if " feature (" in line] == ["x"]


def test_dry_run_reports_training_rows_left_after_gap(run_cli, working_directory):
    days = np.repeat(pd.date_range("2025-01-01", periods=100), 120)
    generate_cases(12_000).assign(filed=days).to_csv("a.csv", index=False)
    arguments = ["--datasets", "a.csv", "--target", "y", "--date", "filed", "--gap-days", "10"]
    assert "a gap of 10 days, fold 0 keeps" in run_cli("run", *arguments, "--dry-run")
