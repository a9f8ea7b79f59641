import shutil
from pathlib import Path

import pytest

from distbench.core.errors import InputError
from distbench.tracking.outputs import check_output_path

STORED_RUN = Path(__file__).parents[1] / "stored" / "v1" / "rules"


def test_input_is_protected_through_links_and_relative_paths(working_directory):
    Path("parts").mkdir()
    Path("parts/data.csv").write_text("row,score,alert\n")
    Path("soft").symlink_to("parts/data.csv")
    Path("hard").hardlink_to("parts/data.csv")
    for output_path in ("parts/data.csv", "nowhere/../parts/data.csv", "soft", "hard"):
        with pytest.raises(InputError, match="is an input"):
            check_output_path(Path(output_path), [Path("parts/data.csv")], Path.exists, force=True)
    with pytest.raises(InputError, match="is an input"):
        check_output_path(Path("soft"), [Path("parts")], Path.exists, force=True)


@pytest.mark.parametrize("name", ["report.html", "headline.tex"])
def test_report_does_not_overwrite_user_files(run_cli, name):
    Path("paper").mkdir()
    (user_file := Path("paper", name)).write_text("my own text")
    assert "--force" in run_cli("report", STORED_RUN, "--out", "paper", code=2)
    assert [path.read_text() for path in user_file.parent.iterdir()] == ["my own text"]


def test_a_report_replaces_its_own_files(run_cli):
    shutil.copytree(STORED_RUN, "run")
    run_cli("report", "run")
    Path("run/headline.md").write_text("edited")
    assert "--force" in run_cli("report", "run", code=2)
    run_cli("report", "run", "--force")
    assert "frontier" in Path("run/headline.md").read_text()
    Path("run/results.parquet").unlink()
    assert "no results.parquet" in run_cli("report", "run", code=2)
