import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from pydantic import ValidationError

from distbench.core.errors import InputError
from distbench.learners import catalog, conformance
from distbench.learners.baselines.figs import Figs
from distbench.learners.catalog import LearnerSpec
from distbench.learners.debug import Debug

parse_spec = LearnerSpec.model_validate


def test_all_spec_forms_build_same_learner():
    spec = parse_spec({"name": "figs", "max_rules": 20, "label": "big"})
    for form in (spec, parse_spec(spec.model_dump()), parse_spec(Figs(max_rules=20))):
        assert catalog.build_learner(form) == Figs(max_rules=20)
    assert (spec.label, parse_spec("figs").label, parse_spec(Figs).label) == ("big", "figs", "figs")


def test_invalid_spec_error_suggests_correction():
    with pytest.raises(ValidationError, match="nearest is 'rulefit'"):
        parse_spec("rule_fit")
    with pytest.raises(InputError, match="nearest is 'max_rules'"):
        catalog.build_learner(parse_spec({"name": "figs", "max_rule": 3}))
    with pytest.raises(InputError, match=r"of figs: max_rules: .*greater than or equal to 1"):
        catalog.build_learner(parse_spec({"name": "figs", "max_rules": 0}))


def test_missing_package_error_names_extra(monkeypatch):
    assert set(catalog.ALL_LEARNERS) - set(catalog.DEFAULT_LEARNERS) == {"card", "iguanas", "ebm"}
    monkeypatch.setitem(sys.modules, "interpret", None)
    assert "distbench[ebm]" in catalog.find_missing_package(parse_spec("ebm"))
    assert catalog.find_missing_package(parse_spec("figs")) is None


def test_import_failure_message_is_same_in_listing_and_task(tmp_path):
    (tmp_path / "lightgbm.py").write_text("raise OSError('libgomp.so.1: cannot open')")
    (tmp_path / "wittgenstein.py").write_text(
        "import sys\nif not hasattr(sys, 'tried'):\n sys.tried = 1\n raise TypeError('once')"
    )
    code = """
from distbench.learners import catalog
from distbench.core.optional_imports import LibraryUnavailableError
for name in "corels", "ripper":
    spec = catalog.LearnerSpec(name=name)
    print(catalog.find_unavailability_reason(spec))
    try:
        catalog.load_libraries(catalog.build_learner(spec))
    except LibraryUnavailableError as error:
        print(error)
"""
    env = os.environ | {"PYTHONPATH": str(tmp_path)}
    lines = subprocess.check_output(
        [sys.executable, "-c", code], env=env, text=True, timeout=240
    ).splitlines()
    listing_messages, task_messages = lines[::2], lines[1::2]
    assert listing_messages == task_messages
    assert "apt-get install libgomp1" in listing_messages[0]
    assert (
        "wittgenstein cannot be loaded" in listing_messages[1]
        and "TypeError: once" in listing_messages[1]
    )


def test_resolving_path_preserves_label_and_seed_label():
    relative = parse_spec("mine.py:Mine")
    resolved = relative.resolve_path(Path("/base"))
    assert resolved.file == Path("/base/mine.py")
    assert (resolved.label, resolved.seed_label) == ("Mine", relative.seed_label)
    assert parse_spec("sklearn.svm.SVC").resolve_path(Path("/base")) == parse_spec(
        "sklearn.svm.SVC"
    )


def test_planning_imports_no_fitting_library():
    code = """
import sys
from distbench.learners import catalog
assert "numpy" not in sys.modules
for name in catalog.ALL_LEARNERS:
    catalog.build_learner(catalog.LearnerSpec(name=name))
print(sorted({"sklearn", "lightgbm", "imodels", "numba", "matplotlib"} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True, timeout=240) == "[]\n"


def test_debug_raises_or_fits_after_delay():
    rows = conformance.make_sample_rows(0)
    with pytest.raises(RuntimeError, match="asked to fail"):
        Debug("raise").generate(rows, 0)
    for action in ("sleep", "spin"):
        assert Debug(action, seconds=0.01).generate(rows, 0).pruning_groups


@pytest.mark.parametrize(
    ("action", "signal_name"), [("segfault", "SIGSEGV"), ("memory", "SIGKILL")]
)
def test_debug_terminates_process_with_signal(action, signal_name, tmp_path):
    code = f"from distbench.learners.debug import Debug; Debug({action!r}, 0, 8).generate(None, 0)"
    process = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, timeout=240)
    assert process.returncode == -getattr(signal, signal_name)
