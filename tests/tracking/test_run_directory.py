import json

import pytest

from distbench.core.errors import InputError
from distbench.tracking.run_directory import (
    check_run_directory_available,
    make_model_stem,
    publish_run,
)


def make_run_writer(plan_id, text, failed_cells=1):
    manifest = {"plan_id": plan_id, "failed_cells": failed_cells, "tables": text}

    def write_files(staging_directory):
        (staging_directory / "results.csv").write_text(text)
        (staging_directory / "manifest.json").write_text(json.dumps(manifest))

    return write_files


def test_same_plan_is_overwritten_and_different_plan_is_rejected(tmp_path):
    publish_run(tmp_path, "a", make_run_writer("a", "first"))
    check_run_directory_available(tmp_path, "a")
    assert publish_run(tmp_path, "a", make_run_writer("a", "second")).path == tmp_path
    assert (tmp_path / "results.csv").read_text() == "second"
    with pytest.raises(InputError, match="holds a different run"):
        check_run_directory_available(tmp_path, "b")


def test_occupied_directory_redirects_run_to_a_sibling(tmp_path):
    publish_run(tmp_path / "out", "a", make_run_writer("a", "first"))
    late = publish_run(tmp_path / "out", "b", make_run_writer("b", "second"))
    assert (tmp_path / "out/results.csv").read_text() == "first"
    assert (late.path / "results.csv").read_text() == "second"


def test_successful_run_is_replaced_only_by_equal_results(tmp_path):
    output_directory = tmp_path / "out"
    publish_run(output_directory, "a", make_run_writer("a", "first", failed_cells=0))
    assert (
        publish_run(output_directory, "a", make_run_writer("a", "first", failed_cells=0)).path
        == output_directory
    )
    assert (
        publish_run(output_directory, "a", make_run_writer("a", "other")).path == tmp_path / "out-2"
    )


def test_user_files_are_protected_and_partial_run_is_overwritten(tmp_path):
    (tmp_path / "results.csv").write_text("mine")
    with pytest.raises(InputError):
        check_run_directory_available(tmp_path, "a")
    (tmp_path / ".plan").write_text("a")
    assert publish_run(tmp_path, "a", make_run_writer("a", "whole")).path == tmp_path


def test_a_replaced_file_keeps_its_mode(tmp_path):
    publish_run(tmp_path, "a", make_run_writer("a", "first"))
    (tmp_path / "results.csv").chmod(0o600)
    publish_run(tmp_path, "a", make_run_writer("a", "second"))
    assert (tmp_path / "results.csv").stat().st_mode & 0o777 == 0o600


def test_model_stems_are_distinct_and_have_no_path_separators():
    stems = [
        make_model_stem(name, "figs--5%--seed 0 fold 1") for name in ["../a", "a/b", "a b", "a_b"]
    ]
    assert stems[-1] == "a_b--figs--5pct--seed0-fold1"
    assert len(set(stems)) == 4
    assert not any("/" in stem or stem.startswith(".") for stem in stems)
