"""Downloads a table from OpenML."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
import requests
from requests.adapters import HTTPAdapter, Retry

from distbench.data.read.files import read_table
from distbench.data.source import Source

API_URL = "https://www.openml.org/api/v1/json"
TIMEOUT_SECONDS = 30  # per connect or read, not for the whole download
# Only an overloaded server is retried, so that a machine without a network fails at once.
RETRY = Retry(
    total=3,
    connect=0,
    read=False,
    other=0,
    status_forcelist=(429, 500, 502, 503, 504),
    backoff_factor=1,
    respect_retry_after_header=False,
    raise_on_status=False,
)


def download_table(openml_id: int, temporary_directory: Path) -> pd.DataFrame:
    """Return the table, with its target last and without OpenML's id and ignored columns.

    Raises ValueError if the download fails or has the wrong checksum, and OSError if
    `temporary_directory` cannot be written.
    """
    arff_path = temporary_directory / f"{openml_id}.arff"
    try:
        with _open_url(f"{API_URL}/data/{openml_id}") as response:
            metadata = response.json()["data_set_description"]
        checksum, digest = metadata["md5_checksum"], hashlib.md5(usedforsecurity=False)
        with _open_url(metadata["url"]) as response, arff_path.open("wb") as file:
            for block in response.iter_content(2**20):
                digest.update(block)
                file.write(block)
    except requests.RequestException as error:
        raise ValueError(error) from None
    except KeyError, TypeError:
        raise ValueError("the response has no dataset description") from None
    if digest.hexdigest() != checksum:
        raise ValueError("the file does not match the published MD5 checksum")

    def list_attributes(*keys: str) -> list[str]:
        values = [metadata.get(key) or [] for key in keys]
        return [
            name
            for value in values
            for name in (value.split(",") if isinstance(value, str) else value)
        ]

    frame = read_table(arff_path, Source(path=arff_path))
    ignored_names, targets = (
        list_attributes("row_id_attribute", "ignore_attribute"),
        list_attributes("default_target_attribute"),
    )
    return frame[
        sorted((name for name in frame if name not in ignored_names), key=targets.__contains__)
    ]


@contextmanager
def _open_url(url: str) -> Iterator[requests.Response]:
    with requests.Session() as session:
        for scheme in ("http://", "https://"):
            session.mount(scheme, HTTPAdapter(max_retries=RETRY))
        with session.get(url, timeout=TIMEOUT_SECONDS, stream=True) as response:
            response.raise_for_status()
            yield response
