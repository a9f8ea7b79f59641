import hashlib
import importlib
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
import traceback

import pytest

from distbench.engine.cache.content import compute_digest
from distbench.user_code import scope, sources
from distbench.user_code.code import UserCode

IMPORTS_HELPER = "import own_helper\ndef get(): return own_helper.X"


def ignore_imports(modules):
    pass


@pytest.fixture(autouse=True)
def code_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield tmp_path
    for name in [name for name in sys.modules if name.startswith("own_")]:
        del sys.modules[name]


@pytest.fixture
def write_file(code_directory):
    def write_with_fixed_mtime(name, text):
        (file := code_directory / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        os.utime(file, (0, 0))  # as if every edit came within one second
        return file

    return write_with_fixed_mtime


def load_file(file):
    return UserCode.from_file(file, ignore_imports)


def call_get(code):
    with code.activate():
        return code.load().get()


def test_each_file_imports_the_helper_in_its_directory(write_file, code_directory, monkeypatch):
    write_file("own_helper.py", "X = 0")
    monkeypatch.syspath_prepend(code_directory)
    outer_helper, path = importlib.import_module("own_helper"), sys.path.copy()
    write_file("a/own_helper.py", "X = 1")
    write_file("b/own_helper.py", "X = 2")
    codes = [load_file(write_file(f"{name}/mine.py", IMPORTS_HELPER)) for name in "abc"]
    assert [call_get(code) for code in codes * 2] == [1, 2, 0] * 2
    assert (sys.modules["own_helper"], sys.path) == (outer_helper, path)


def test_local_file_does_not_shadow_a_library(write_file):
    assert (
        call_get(
            load_file(write_file("yaml.py", "import yaml\ndef get(): return yaml.safe_load('3')"))
        )
        == 3
    )


@pytest.mark.parametrize(
    "text",
    [
        IMPORTS_HELPER,
        "def get():\n from own_helper import X\n return X",
        "import importlib\nX = importlib.import_module('own_' + 'helper').X\ndef get(): return X",
        "import sys; sys.path.insert(0, 'lib')\ndef get():\n import own_far\n return own_far.X",
    ],
)
def test_an_edit_to_a_helper_changes_the_result_the_key_and_the_hash(write_file, text):
    write_file("own_helper.py", "from own_deep.inner import X")
    write_file("lib/own_far.py", "from own_deep.inner import X")
    write_file("own_deep/inner.py", "X = 1")
    before = load_file(file := write_file("mine.py", text))
    with scope.collect_untracked_files() as file_hashes:
        assert call_get(before) == 1
    assert (load_file(file), file_hashes) == (before, {})
    write_file("own_deep/inner.py", "X = 5")
    after = load_file(file)
    assert (call_get(after), call_get(before)) == (5, 1)
    assert compute_digest(after) != compute_digest(before)
    assert after.sha256 != before.sha256


@pytest.mark.parametrize(
    "body",
    [
        "sys.path.insert(0, 'lib'); import own_late; return own_late.X",
        "sys.path.append('lib'); return importlib.import_module('own_late').X",
        "return runpy.run_path('lib/own_late.py')['X']",
    ],
)
def test_late_module_is_reloaded_and_its_hash_reported(write_file, body):
    late = write_file("lib/own_late.py", "X = 1")
    code = load_file(
        file := write_file("mine.py", f"import importlib, runpy, sys\ndef get(): {body}")
    )
    for value in (1, 1, 5):
        write_file("lib/own_late.py", f"X = {value}")
        with scope.collect_untracked_files() as file_hashes:
            assert call_get(code) == value
        assert file_hashes == {str(late): hashlib.sha256(late.read_bytes()).hexdigest()}
        assert load_file(file) == code


def test_single_file_hash_is_its_sha256(write_file):
    file = write_file("mine.py", "import json, numpy")
    assert load_file(file).sha256 == hashlib.sha256(file.read_bytes()).hexdigest()
    assert UserCode.from_import_path("sklearn.tree", ignore_imports).sha256 is None


def test_helper_reads_data_relative_to_its_file(write_file):
    write_file("own_helper.txt", "7")
    write_file("own_helper.py", "X = open(__file__[:-2] + 'txt').read()")
    assert call_get(load_file(write_file("mine.py", IMPORTS_HELPER))) == "7"


def test_process_pool_works_without_the_original_files(write_file, code_directory):
    write_file("code/own_helper.py", "X = 4")
    text = (
        "import own_helper\nfrom concurrent.futures import ProcessPoolExecutor\n"
        "def work(): return own_helper.X\n"
        "def get():\n with ProcessPoolExecutor(1) as pool: return pool.submit(work).result()"
    )
    pickled = pickle.dumps(UserCode.from_file(write_file("code/mine.py", text), len))
    shutil.rmtree("code")
    run = "import pickle, sys\ncode = pickle.load(sys.stdin.buffer)\n"
    run += "with code.activate(): print(code.load().get())"
    assert (
        subprocess.check_output([sys.executable, "-c", run], input=pickled, timeout=240).strip()
        == b"4"
    )


def test_traceback_has_source_line_and_temporary_copy_is_removed(
    write_file, code_directory, monkeypatch
):
    (temporary := code_directory / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    code = load_file(file := write_file("mine.py", "def get(): return 1 / 0"))
    file.unlink()
    with pytest.raises(ZeroDivisionError) as caught:
        call_get(code)
    assert "return 1 / 0" in "".join(traceback.format_exception(caught.value))
    assert not list(temporary.iterdir())


def test_function_is_captured_with_its_current_globals(write_file, code_directory, monkeypatch):
    write_file("own_helper.py", "X = 1\ndef get(): return X")
    monkeypatch.syspath_prepend(code_directory)
    helper = importlib.import_module("own_helper")
    before = UserCode.from_object(helper.get, ignore_imports)
    helper.X = 2
    after = UserCode.from_object(helper.get, ignore_imports)
    assert (before.load()(), after.load()()) == (1, 2)
    assert compute_digest(before) != compute_digest(after)


def test_pip_target_install_is_not_local_code(write_file):
    write_file("target/own_lib-1.dist-info/RECORD", "own_lib/__init__.py,,\n")
    assert not sources.is_local_path(str(write_file("target/own_lib/__init__.py", "")))
    assert sources.is_local_path(str(write_file("target/own_helper.py", "")))


@pytest.mark.parametrize(
    "text",
    [
        "def get(): return int(pathlib.Path('limit.txt').read_text())",
        "X = pandas.read_csv('limit.txt', header=None)[0][0]\ndef get(): return X",
        "def get():\n own = pathlib.Path('own.log'); own.write_text('x'); own.read_text()\n"
        " return numpy.loadtxt('limit.txt')",
    ],
)
def test_data_file_is_reread_and_its_hash_reported(write_file, text):
    limit = write_file("limit.txt", "1")
    code = load_file(write_file("mine.py", f"import pathlib, numpy, pandas\n{text}"))
    for value in (1, 1, 5):
        write_file("limit.txt", str(value))
        with scope.collect_untracked_files() as file_hashes:
            assert call_get(code) == value
        assert file_hashes == {str(limit): hashlib.sha256(limit.read_bytes()).hexdigest()}
