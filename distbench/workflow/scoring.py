"""Scores a data file in chunks and writes the scores."""

import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from itertools import chain
from pathlib import Path
from tempfile import TemporaryFile
from typing import BinaryIO

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from distbench.core.errors import InputError
from distbench.data.read.column_names import find_column
from distbench.data.source import ReadOptions
from distbench.model.batch_validation.validator import BatchValidator
from distbench.model.protocol import SavedModel
from distbench.tracking.files import format_csv, is_stream
from distbench.tracking.outputs import OutputChecksums
from distbench.workflow.batch_reading import prefetch_items, read_by_contract

SCORE_CHECKSUMS = OutputChecksums("score")


def score_chunks(
    model: SavedModel,
    data: Path,
    options: ReadOptions | None = None,
    copy: Sequence[str] = (),
    allow_unusual: bool = False,
    notes: list[str] | None = None,
    reasons: bool = False,
) -> Iterator[pd.DataFrame]:
    """Yield chunks with `row` (0-based), the input columns in `copy`, and the outputs of `model`.

    If the file `data` fails validation, InputError is raised after the last chunk, so a caller must
    not publish any score before then. With `allow_unusual`, such errors are warnings instead.
    Warnings are appended to `notes`. With `reasons`, the outputs include each row's reasons.
    """
    notes = [] if notes is None else notes
    validator = BatchValidator(model.contract)
    for frame, columns in read_by_contract(model.contract, data, options, notes):
        scores = model.score(columns)
        if reasons:
            scores = scores.assign(**model.compute_reasons(columns))
        validator.add_rows(columns)
        copied_names = dict.fromkeys(find_column(name, list(frame)) for name in copy)
        conflict_renames = {name: f"{name} (input)" for name in ["row", *scores]}
        copied_columns = frame[list(copied_names)].rename(columns=conflict_renames)
        yield pd.concat([frame.index.to_series(name="row"), copied_columns, scores], axis=1)
    notes += validator.finalize_messages(allow_unusual)


def write_scores(chunks: Iterator[pd.DataFrame], output_path: Path) -> None:
    """Write `chunks` to `output_path`, as CSV or Parquet by its suffix, or nothing on an error."""
    if output_path.suffix not in (".csv", ".parquet") and not is_stream(output_path):
        raise InputError(f"Scores are written as .csv or .parquet, not as {output_path.name}.")
    write = _write_parquet if output_path.suffix == ".parquet" else write_csv
    with (
        SCORE_CHECKSUMS.stage_output(output_path) as path,
        path.open("wb") as file,
        spool_output(file) if is_stream(output_path) else nullcontext(file) as destination,
    ):
        write(chunks, destination)


@contextmanager
def spool_output(stream: BinaryIO) -> Iterator[BinaryIO]:
    """Yield a temporary file, which is copied to `stream` only if the block raises nothing."""
    with TemporaryFile() as spool:
        yield spool
        spool.seek(0)
        shutil.copyfileobj(spool, stream)


def write_csv(chunks: Iterable[pd.DataFrame], file: BinaryIO) -> None:
    for index, chunk in enumerate(prefetch_items(iter(chunks))):
        file.write(format_csv(chunk, header=index == 0).encode())


def _write_parquet(chunks: Iterable[pd.DataFrame], file: BinaryIO) -> None:
    # Drop the pandas metadata, with which pandas would read copied columns as Arrow dtypes.
    tables = (
        pa.Table.from_pandas(chunk, preserve_index=False).replace_schema_metadata()
        for chunk in prefetch_items(iter(chunks))
    )
    first = next(tables)
    with pq.ParquetWriter(file, first.schema) as writer:
        for table in chain([first], tables):
            writer.write_table(table.cast(first.schema))
