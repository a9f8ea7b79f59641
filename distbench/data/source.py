"""The configuration of one dataset: its location, read options and column roles."""

import codecs
import datetime
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    FiniteFloat,
    field_validator,
    model_validator,
)

from distbench.core.errors import InputError
from distbench.core.settings import StoragePath, validate_settings
from distbench.core.storage import is_path_like, is_remote, join_path, to_path
from distbench.core.values import normalize_column_name
from distbench.data import registry

COMPRESSION_SUFFIXES = (".gz", ".bz2", ".xz", ".zst", ".zip")

_WRAP_SCALAR = BeforeValidator(lambda value: value if isinstance(value, list | tuple) else (value,))
_PATH_AS_TEXT = BeforeValidator(lambda value: str(value) if is_path_like(value) else value)
StringTuple = Annotated[tuple[str, ...], _WRAP_SCALAR]
SpecialCodes = Annotated[tuple[FiniteFloat, ...], Field(max_length=20)]
LabelValue = str | bool | int | float
_CUMULATIVE_KEYS = ("drop", "keep", "protected", "incumbent", "categorical", "missing")
_NON_FEATURE_ROLES = ("target", "date", "group", "weight", "live_rules")


class ReadOptions(BaseModel):
    """Options for parsing a file. Each option that is None is detected from the file.

    Parameters
    ----------
    header : bool, optional
        Whether the file has a row of column names.
    skip_rows : int, optional
        The number of rows to skip before the table.
    sheet : str, optional
        The sheet of a spreadsheet.
    delimiter : str, optional
        The field delimiter, one character.
    decimal : {".", ","}, optional
        The decimal mark.
    encoding : str, optional
        The text encoding.
    missing : str or sequence of str
        Additional non-numeric tokens that mean a missing value in a numeric column.
    """

    # The input is hidden because a rejected URI may contain credentials.
    model_config = ConfigDict(
        frozen=True, extra="forbid", coerce_numbers_to_str=True, hide_input_in_errors=True
    )

    header: bool | None = None
    skip_rows: Annotated[int, Field(ge=0, le=1_000_000)] | None = None
    sheet: str | None = None
    delimiter: Annotated[str, Field(min_length=1, max_length=1)] | None = None
    decimal: Literal[".", ","] | None = None
    encoding: str | None = None
    missing: StringTuple = ()

    @field_validator("missing")
    @classmethod
    def _reject_numeric_tokens(cls, missing: tuple[str, ...]) -> tuple[str, ...]:
        # Exported SQL would see the number, and so score it differently from the fitted model.
        if numbers := [token for token in missing if re.fullmatch(r"[-+]?\d+([.,]\d*)?", token)]:
            raise InputError(
                f"`missing` takes words, not numbers such as {numbers[0]}. "
                "Remove it: a model can test for that number.",
                config_keys=["missing"],
            )
        return missing

    @field_validator("encoding")
    @classmethod
    def _normalize_encoding(cls, encoding: str | None) -> str | None:
        try:
            return encoding and codecs.lookup(encoding).name
        except LookupError:
            raise ValueError(f"Unknown encoding {encoding!r}. Try utf-8 or cp1252.") from None


class Source(ReadOptions):
    """A registry dataset, a file or a DataFrame, with the roles of its columns.

    It also takes every parameter of `ReadOptions`. A sequence of names may be a single name.

    Parameters
    ----------
    name : str, optional
        A registry name or, with `path` or `frame`, the dataset's name in result tables.
    path : path-like, optional
        A file, or a directory of Parquet files, as a local path or a URI.
    frame : DataFrame, optional
        The table itself, in place of `path`.
    target : str, optional
        The label column, by name or 1-based position. A registry dataset has a default.
    positive : label or sequence of labels, optional
        The labels of the positive class. By default, the yes-like label or else the rarer one.
    drop_unlabelled : bool, default False
        Whether to exclude rows without a label, which are otherwise an error.
    date : str, optional
        The column that orders the splits in time.
    date_format : str, optional
        A `strptime` format, or a unit such as "days since 1960-01-01". By default, detected.
    labels_until : date, optional
        Rows dated after this day are excluded.
    group : str, optional
        The entity id column. No entity is in two parts of a split.
    amount : str, optional
        The column with each case's monetary value. It is also a feature.
    weight : str, optional
        The column with the number of cases that each row represents.
    incumbent : sequence of str
        Columns of existing scores or flags, which are evaluated beside the learners.
    live_rules : str, optional
        A .sql file with the rules in production, or a column that flags their alerts.
    drop : sequence of str
        Columns to exclude from the features.
    displaced : sequence of str
        Columns whose role was overridden. They are not features, and need not exist.
    keep : sequence of str
        Columns to use as features even if they look like ids or leaks.
    categorical : sequence of str
        Columns to read as categories even if they hold numbers.
    protected : sequence of str
        Columns by which metrics are broken down. They are not features.
    special : sequence of float, or dict of them by column, optional
        Special codes in numeric columns. By default, detected.

    Raises
    ------
    pydantic.ValidationError
        If a value is invalid, both `path` and `frame` are set, or neither is set and `name` is not
        in the registry.
    """

    name: str | None = None
    path: StoragePath | None = None
    frame: Any = Field(default=None, exclude=True, repr=False)

    target: str | None = None
    positive: LabelValue | tuple[LabelValue, ...] | None = None
    drop_unlabelled: bool = False
    date: str | None = None
    date_format: str | None = None
    labels_until: datetime.date | None = None
    group: str | None = None
    amount: str | None = None
    weight: str | None = None
    incumbent: StringTuple = ()
    live_rules: Annotated[str | None, _PATH_AS_TEXT] = None
    drop: StringTuple = ()
    displaced: StringTuple = ()
    keep: StringTuple = ()
    categorical: StringTuple = ()
    protected: StringTuple = ()
    special: SpecialCodes | dict[str, SpecialCodes] | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_bare_string(cls, value: Any) -> Any:
        if not is_path_like(value):
            return value
        if is_remote(value):
            return {"path": value}
        path = Path(value)
        is_file = isinstance(value, Path) or path.suffix or path.name != value
        is_file = is_file or (
            path.is_dir() and value not in registry.SMOKE_DATASETS + registry.PUBLIC_DATASETS
        )
        return {"path": path} if is_file else {"name": value}

    @field_validator("labels_until", mode="before")
    @classmethod
    def _parse_date(cls, day: Any) -> Any:
        # pydantic's own parser would read 20240131 as seconds since 1970.
        if day is None or isinstance(day, datetime.date):
            return day.date() if isinstance(day, datetime.datetime) else day
        try:
            return datetime.date.fromisoformat(str(day))
        except ValueError:
            raise ValueError(f"{day!r} is not an ISO date. Write it as 2024-01-31.") from None

    @field_validator("live_rules")
    @classmethod
    def _validate_uri(cls, live_rules: str | None) -> str | None:
        return str(to_path(live_rules)) if live_rules and is_remote(live_rules) else live_rules

    @model_validator(mode="after")
    def _validate_location(self) -> Self:
        if self.path is not None and self.frame is not None:
            raise ValueError("A dataset has a `path` or a `frame`, not both.")
        if self.path is None and self.frame is None:
            if self.name is None:
                raise ValueError("A dataset needs a `path`, or the `name` of a registry dataset.")
            registry.get_entry(self.name)
        return self

    @property
    def dataset_name(self) -> str:
        """The dataset's name in result tables: `name`, else the file's stem, else "data"."""
        if self.name or self.path is None:
            return self.name or "data"
        return strip_compression_suffix(self.path).stem

    @property
    def live_rules_file(self) -> Path | None:
        """The path in `live_rules` if it names a .sql file, else None."""
        live_rules = self.live_rules or ""
        return to_path(live_rules) if live_rules.lower().endswith(".sql") else None

    @property
    def files(self) -> list[Path]:
        """The paths that this source reads."""
        return [file for file in (self.path, self.live_rules_file) if file]

    def apply_overrides(self, overrides: Mapping[str, Any]) -> Self:
        """Return a copy with the keys in `overrides` replaced, or extended if they are lists.

        A column whose role is overridden is added to `displaced`, so it does not become a feature.
        """
        merged_lists = {
            key: tuple(dict.fromkeys([*getattr(self, key), *overrides[key]]))
            for key in _CUMULATIVE_KEYS
            if key in overrides
        }
        displaced_by_role = {
            role: column
            for role in _NON_FEATURE_ROLES
            if role in overrides
            and (column := getattr(self, role))
            and normalize_column_name(column) != normalize_column_name(str(overrides[role]))
            and not (role == "live_rules" and self.live_rules_file)
        }
        keys = dict(self) | {"displaced": (*self.displaced, *displaced_by_role.values())}
        if "target" in displaced_by_role:
            keys["positive"] = None  # it referred to the previous target
        return validate_settings(type(self), {**keys, **overrides, **merged_lists})

    def map_paths(self, transform: Callable[[Path], Path]) -> Self:
        """Return a copy with `transform` applied to each file path."""
        live_rules = (
            str(transform(self.live_rules_file)) if self.live_rules_file else self.live_rules
        )
        return self.model_copy(
            update={"path": self.path and transform(self.path), "live_rules": live_rules}
        )

    def resolve_paths(self, base_dir: Path) -> Self:
        """Return a copy with relative paths resolved against `base_dir`."""
        return self.map_paths(lambda file: join_path(base_dir, file).resolve())


def strip_compression_suffix(path: Path) -> Path:
    """Return `path` without a compression suffix: `claims.csv` for `claims.csv.gz`."""
    return path.with_suffix("") if path.suffix.lower() in COMPRESSION_SUFFIXES else path
