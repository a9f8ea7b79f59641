"""Opens a file, compressed or not, as bytes or as lines of text."""

import io
import lzma
import re
import zipfile
from pathlib import Path
from typing import IO

import pyarrow as pa

from distbench.core.errors import InputError

_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
_ENCODING_SAMPLE_BYTES = 32 << 20
MAX_LINE_LENGTH = 4 << 20


class _LimitedLineReader(io.TextIOWrapper):
    """Raises InputError for a line over MAX_LINE_LENGTH characters, without reading all of it."""

    def readline(self, size: int = -1, /) -> str:  # type: ignore[override]
        line = super().readline(MAX_LINE_LENGTH + 1 if size < 0 else size)
        if len(line) > MAX_LINE_LENGTH:
            raise InputError(
                f"A line is longer than {MAX_LINE_LENGTH >> 20} MB, which is the limit. "
                "Check that the file is a table of text, or save it as Parquet."
            )
        return line


def open_bytes(path: Path) -> IO[bytes]:
    """Open `path` for binary reading, decompressing it according to its suffix."""
    if path.suffix.lower() == ".xz":
        return lzma.open(path)
    if path.suffix.lower() != ".zip":
        return pa.input_stream(path, compression="detect")
    with zipfile.ZipFile(path) as archive:
        member_names = [name for name in archive.namelist() if not re.search("^__MACOSX|/$", name)]
        if len(member_names) != 1:
            raise InputError(
                f"The archive holds {len(member_names)} files. Unpack the one to read."
            )
        return archive.open(member_names[0])


def open_lines(path: Path, encoding: str) -> io.TextIOWrapper:
    """Open `path` as text, with a limit of MAX_LINE_LENGTH characters per line."""
    return _LimitedLineReader(
        open_bytes(path), "utf-8-sig" if is_utf8(encoding) else encoding, newline=""
    )


def is_utf8(encoding: str) -> bool:
    # A file that starts as ASCII may continue as UTF-8.
    return encoding in ("ascii", "utf-8", "utf-8-sig")


def detect_encoding(path: Path) -> str:
    """Return the encoding detected from the start of the file, or utf-8 if none matches."""
    import chardet

    with open_bytes(path) as stream:
        detection = chardet.detect(
            stream.read(_ENCODING_SAMPLE_BYTES + 1),
            max_bytes=_ENCODING_SAMPLE_BYTES,
            include_encodings=_ENCODINGS,
            no_match_encoding="utf-8",
            compat_names=False,
        )
    return detection["encoding"] or "utf-8"
