"""Tests downloads against a loopback server that responds in OpenML's format."""

import gzip
import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pandas as pd
import pytest
import yaml

from distbench.core.errors import InputError
from distbench.data import registry
from distbench.data.fetch import openml
from distbench.data.load import load
from distbench.data.source import Source

DATASETS_PAGE = (Path(__file__).parents[3] / "docs" / "datasets.md").read_text(encoding="utf-8")
ROWS = [(i % 17 / 4, "ab"[i % 2], 2 if i % 5 == 0 else 1) for i in range(100)]
ARFF = (
    "@relation r\n@attribute Class {1,2}\n@attribute V12 numeric\n@attribute V2 {a,b}\n"
    "@attribute spare numeric\n@data\n"
    + "".join(f"{label},{x},{kind},{x * x}\n" for x, kind, label in ROWS)
).encode()
STALLED_RESPONSE = object()


@pytest.fixture(autouse=True)
def responses(monkeypatch, tmp_path):
    """Serve a mutable dict of content by path. A list holds successive bodies or status codes."""
    content_by_path, finished = {}, threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if (content := content_by_path.get(self.path)) is None:
                return self.send_error(404)
            if isinstance(content, list) and isinstance(content := content.pop(0), int):
                return self.send_error(content)
            self.send_response(200)
            self.send_header("Content-Encoding", "gzip")
            self.end_headers()
            return (
                finished.wait(60)
                if content is STALLED_RESPONSE
                else self.wfile.write(gzip.compress(content))
            )

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        address = f"http://127.0.0.1:{server.server_port}"
        metadata = {
            "url": f"{address}/bank.arff",
            "md5_checksum": hashlib.md5(ARFF).hexdigest(),
            "default_target_attribute": "Class",
            "ignore_attribute": ["spare"],
        }
        content_by_path["/data/1461"] = json.dumps({"data_set_description": metadata}).encode()
        content_by_path["/bank.arff"] = ARFF
        monkeypatch.setattr(openml, "API_URL", address)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
        monkeypatch.delenv("DISTBENCH_MIRROR", raising=False)
        yield content_by_path
        finished.set()
        server.shutdown()


def test_download_is_cached(responses):
    first = load("bank_marketing")
    assert first.dataset.X.to_numpy().tolist() == [[kind] for _, kind, _ in ROWS]
    assert first.dataset.y.tolist() == [label == 2 for *_, label in ROWS]
    assert "the published bank_marketing has 45,211" in first.notes[-1]
    responses.clear()
    assert load("bank_marketing").sha256 == first.sha256


@pytest.mark.parametrize(
    ("path", "content", "cause"),
    [
        ("/data/1461", None, "404"),
        ("/data/1461", b"<html>Sign in to this network</html>", "Expecting value"),
        ("/data/1461", b'{"error": {}}', "no dataset description"),
        ("/bank.arff", b"".join(ARFF.splitlines(keepends=True)[:56]), "checksum"),
        ("/bank.arff", STALLED_RESPONSE, "timed out"),
    ],
    ids=["gone", "a web page", "an error", "cut at a line end", "stalled"],
)
def test_download_error_names_url_and_mirror_path(
    responses, tmp_path, monkeypatch, path, content, cause
):
    responses[path] = content
    if content is STALLED_RESPONSE:
        monkeypatch.setattr(openml, "TIMEOUT_SECONDS", 0.5)
    with pytest.raises(InputError, match=rf"{cause}.*/d/1461.*bank_marketing\.parquet") as raised:
        load("bank_marketing", mirror=tmp_path)
    assert str(tmp_path) in str(raised.value)
    assert not list(filter(Path.is_file, tmp_path.rglob("*")))


def test_503_is_retried_a_limited_number_of_times(responses, monkeypatch):
    monkeypatch.setattr(openml, "RETRY", openml.RETRY.new(backoff_factor=0))
    responses["/bank.arff"] = [503] * 5 + [ARFF]
    with pytest.raises(InputError, match="503"):
        load("bank_marketing")
    assert responses["/bank.arff"] == [503, ARFF]
    responses["/data/1461"] = [503, responses["/data/1461"]]
    assert len(load("bank_marketing").dataset) == len(ROWS)


def test_reproduce_uses_environment_mirror_with_data_flag(responses, run_cli, monkeypatch):
    responses.clear()
    for directory in ("mirror", "plugins"):
        Path(directory).mkdir()
    Path("mirror/bank_marketing.arff").write_bytes(ARFF)
    monkeypatch.setenv("DISTBENCH_MIRROR", "mirror")
    flags = ["--learners", "decision_tree", "--seeds", 0, "--folds", 2, "--min-positives", 1]
    execution_flags = ["--serial", "--no-mlflow"]
    run_cli("run", "--datasets", "bank_marketing", *flags, *execution_flags, "--out", "run")
    run_cli("reproduce", "run", "--data", "plugins", *execution_flags, "--out", "again")
    assert Path("again/results.parquet").is_file()


def test_documented_example_works_on_numbered_columns(tmp_path):
    example = yaml.safe_load(re.search(r"```yaml(.*?)```", DATASETS_PAGE, re.S)[1])["datasets"][1]
    assert load(example).dataset.X["duration"].tolist() == [x for x, *_ in ROWS]
    assert list(load(example | {"keep": ["V12"]}).dataset.X) == ["V12", "V2"]
    assert list(load({"name": "bank_marketing", "drop": ["duration"]}).dataset.X) == ["V2"]
    (tmp_path / "bank_marketing.arff").write_bytes(ARFF)
    assert list(load(example, mirror=tmp_path).dataset.X) == ["duration", "V2", "spare"]


def test_mirror_takes_precedence_and_may_use_other_names(tmp_path, monkeypatch):
    copy = pd.DataFrame({"y": ["yes", "yes", "no"] * 10, "age": [30, 40] * 15})
    copy.to_csv(tmp_path / "bank_marketing.csv", index=False)
    loaded = load("bank_marketing", mirror=tmp_path)
    assert (loaded.summary["positives"], loaded.dataset.X.age.dtype) == (20, float)
    assert load(Source(name="bank_marketing", positive="no"), mirror=tmp_path).dataset.y.sum() == 10
    monkeypatch.setenv("DISTBENCH_MIRROR", str(tmp_path))
    assert load("bank_marketing").sha256 == loaded.sha256


def test_nonexistent_mirror_is_rejected(tmp_path):
    with pytest.raises(InputError, match="not a directory"):
        load("sick", mirror=tmp_path / "typo")


def test_docs_list_every_registry_entry():
    assert len({registry.get_entry(name).openml_id for name in registry.PUBLIC_DATASETS}) >= 25
    for entry in registry.list_entries():
        assert (
            f"| `{entry.name}` | {entry.row_count:,} | {entry.positive_count:,} |" in DATASETS_PAGE
        )
