import sqlite3
from contextlib import closing
from pathlib import Path

import pandas as pd

from distbench import report, studies

TOY = Path(__file__).with_name("toy")


def test_new_study_needs_only_two_packages(run_cli, working_directory, monkeypatch):
    monkeypatch.setattr(studies, "__path__", [*studies.__path__, str(TOY / "studies")])
    monkeypatch.setattr(report, "__path__", [*report.__path__, str(TOY / "report")])
    pd.DataFrame({"x": [1.5, 2, 3, 3] * 50, "y": [1, 0, 0, 0] * 50}).to_csv("a.csv", index=False)
    Path("toy.yaml").write_text(
        "{study: base_rate, prior: 25, datasets: [{path: a.csv, target: y, keep: x}]}"
    )

    assert "The rate is 0.300." in run_cli("run", "toy.yaml", "--serial", "--out", "run")
    assert "Counting." in Path("run/report.html").read_text()
    with closing(sqlite3.connect("mlflow.db")) as store:
        assert store.execute("select value from metrics where key like 'rate.%'").fetchall() == [
            (0.3,)
        ]
    assert "Reproduced" in run_cli("reproduce", "run/manifest.json", "--serial", "--no-mlflow")
    assert "belongs to the base_rate study" in run_cli(
        "run", "toy.yaml", "--study", "rules", code=2
    )
