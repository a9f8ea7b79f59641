"""Detects a truncated SAS transport file, which pyreadstat reads as a shorter table."""

import mmap
from pathlib import Path

from distbench.core.errors import InputError

_RECORD_BYTES = 80
_DATA_HEADER = b"HEADER RECORD*******OBS"
_VERSION_8_DATA_HEADER = _DATA_HEADER + b"V8"
_ROW_COUNT_OFFSET = 48


def raise_if_truncated(path: Path, row_bytes: int) -> None:
    """Raise InputError unless the file ends after a whole row of `row_bytes` bytes, plus padding.

    Only version 8 may store a row count, so a version 5 file that was cut where both a row and a
    record end is indistinguishable from a complete one.
    """
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        header_offset = content.find(_DATA_HEADER)
        header = content[header_offset : header_offset + _RECORD_BYTES]
        data_bytes = len(content) - header_offset - _RECORD_BYTES
        row_count, padding_bytes = divmod(data_bytes, max(row_bytes, 1))
        is_complete = (
            len(content) % _RECORD_BYTES == 0
            and padding_bytes < _RECORD_BYTES
            and not content[len(content) - padding_bytes :].strip(b" \0")
        )
    declared_row_count = header[_ROW_COUNT_OFFSET:].strip()
    # Writers that store no row count fill the field with zeros.
    if header.startswith(_VERSION_8_DATA_HEADER) and declared_row_count.isdigit():
        is_complete &= int(declared_row_count) <= row_count
    if not is_complete:
        raise InputError(f"It is truncated after {row_count:,} rows. Save or copy it again.")
