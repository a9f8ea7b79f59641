"""Access to a table's columns by name, with each column parsed at most once."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from distbench.core.errors import InputError, make_unknown_name_error
from distbench.core.values import to_level
from distbench.model.inputs import Contract, InputSpec


class Columns:
    """A view of a DataFrame that caches parsed columns, so that conditions share the parsing.

    Parameters
    ----------
    frame : pandas.DataFrame
        The rows.
    contract : Contract, optional
        A model's input contract, by which column names are resolved and values are parsed as in
        training. Learners omit it, because their rows are already typed.

    Raises
    ------
    InputError
        If `frame` is not a DataFrame.
    """

    def __init__(self, frame: pd.DataFrame, contract: Contract | None = None) -> None:
        if not isinstance(frame, pd.DataFrame):
            raise InputError(
                f"Columns are matched by name, so pass a DataFrame, not a {type(frame).__name__}."
            )
        self.size, self.index = len(frame), frame.index
        self.frame, self._contract = frame, contract
        self._number_cache: dict[str, np.ndarray] = {}
        self._code_cache: dict[str, tuple[np.ndarray, list[str | None]]] = {}

    @staticmethod
    def from_table(table: pd.DataFrame | Columns, contract: Contract | None = None) -> Columns:
        """Return `table` if it is already a `Columns`, else wrap it with `contract`."""
        return table if isinstance(table, Columns) else Columns(table, contract)

    def iter_blocks(self, max_row_count: int) -> Iterator[tuple[slice, Columns]]:
        """Yield `(row slice, view)` for consecutive blocks of at most `max_row_count` rows."""
        for start in range(0, self.size, max_row_count):
            rows = slice(start, min(start + max_row_count, self.size))
            yield rows, self if self.size <= max_row_count else _ColumnBlock(self, rows)

    def get_numbers(self, name: str) -> np.ndarray:
        """Parse a column as numbers.

        Parameters
        ----------
        name : str
            The column name.

        Returns
        -------
        numpy.ndarray of float64, shape (n_rows,)
            The values, with NaN for missing values.

        Raises
        ------
        InputError
            If the column is absent or duplicated, or has a value that is not a number.
        """
        if name not in self._number_cache:
            spec = self._get_input_spec(name)
            self._number_cache[name] = _parse_numbers(spec, self.get_raw_column(name))
        return self._number_cache[name]

    def get_codes(self, name: str) -> tuple[np.ndarray, list[str | None]]:
        """Parse a column as categories.

        Parameters
        ----------
        name : str
            The column name.

        Returns
        -------
        codes : numpy.ndarray of int, shape (n_rows,)
            Row i has the level `levels[codes[i]]`.
        levels : list of str or None
            The levels, with None for a missing value.

        Raises
        ------
        InputError
            If the column is absent or duplicated, or holds lists or records.
        """
        if name not in self._code_cache:
            column = self.get_raw_column(name)
            codes, distinct_values = _encode_column(name, column)
            # In a categorical dtype, the level "NA" is a real code, such as Namibia's.
            is_categorical = isinstance(column.dtype, pd.CategoricalDtype)
            parse_typed_level = partial(to_level, keep_na=is_categorical)
            parse = self._get_input_spec(name).parse_level if self._contract else parse_typed_level
            # pandas codes a missing value as -1, which indexes the trailing None.
            self._code_cache[name] = codes, [*map(parse, distinct_values), None]
        return self._code_cache[name]

    def to_typed_frame(self) -> pd.DataFrame:
        """Return the contract's inputs as float64 and categorical columns, as learners get them."""
        typed_columns: dict[str, Any] = {}
        for name, kind in self._contract.types.items() if self._contract else ():
            if kind == "numeric":
                typed_columns[name] = self.get_numbers(name)
            else:
                codes, levels = self.get_codes(name)
                typed_columns[name] = pd.Categorical(pd.array(levels, dtype="str")).take(codes)
        return pd.DataFrame(typed_columns, index=self.index, copy=False)

    def get_raw_column(self, name: str) -> pd.Series:
        """Return column `name` unparsed. Raises InputError if it is absent or duplicated."""
        key = name if name in self.frame.columns else self._resolve_key(name, self.frame.columns)
        column = self.frame[key]
        if isinstance(column, pd.DataFrame):
            raise InputError(f"{column.shape[1]} columns are named {name!r}. Keep one of them.")
        return column

    def _resolve_key(self, name: str, keys: Any) -> Any:
        """Return the element of `keys` that denotes input `name`, which has no exact match."""
        keys_by_name = {str(key): key for key in keys}
        if self._contract is None:
            raise make_unknown_name_error("column", name, keys_by_name)
        return keys_by_name[self._contract.resolve_column(name, keys_by_name)]

    def _get_input_spec(self, name: str) -> InputSpec:
        return self._contract.inputs[name] if self._contract else InputSpec(name, "number")


class RowColumns(Columns):
    """A view of one row, given as a mapping. Building a DataFrame would cost more than scoring."""

    def __init__(self, row: Mapping[str, Any], contract: Contract) -> None:
        if not hasattr(row, "keys"):
            raise InputError(
                f"A row must map column names to values, not be a {type(row).__name__}."
            )
        self.size, self._row, self._contract = 1, row, contract

    def get_numbers(self, name: str) -> np.ndarray:
        return np.array([self._get_input_spec(name).parse_number(self._get_value(name))])

    def get_codes(self, name: str) -> tuple[np.ndarray, list[str | None]]:
        level = self._get_input_spec(name).parse_level(self._get_value(name))
        return np.zeros(1, np.intp), [level, None]

    def _get_value(self, name: str) -> Any:
        return self._row[name if name in self._row else self._resolve_key(name, self._row.keys())]


class _ColumnBlock(Columns):
    """A slice of the rows of `parent`, which parses each column once for all of its blocks."""

    def __init__(self, parent: Columns, rows: slice) -> None:
        self.size = rows.stop - rows.start
        self._parent, self._rows = parent, rows
        self._code_cache = {}

    def get_numbers(self, name: str) -> np.ndarray:
        return self._parent.get_numbers(name)[self._rows]

    def get_codes(self, name: str) -> tuple[np.ndarray, list[str | None]]:
        if name not in self._code_cache:
            codes, levels = self._parent.get_codes(name)
            codes, parent_codes = pd.factorize(codes[self._rows])
            self._code_cache[name] = codes, [levels[code] for code in parent_codes.tolist()]
        return self._code_cache[name]


def _parse_numbers(spec: InputSpec, raw_values: pd.Series) -> np.ndarray:
    """Return `raw_values` as float64, falling back to parsing each distinct value."""
    values = _convert_vectorized(spec, raw_values)
    if values is None or (spec.is_strict_flag and _has_non_boolean(values)):
        codes, distinct_values = _encode_column(spec.name, raw_values)
        values = np.array([*map(spec.parse_number, distinct_values), np.nan])[codes]
    return values


def _has_non_boolean(values: np.ndarray) -> bool:
    """Return whether `values` has a number other than 0, 1 and NaN."""
    return bool(((values != 1) & (np.abs(values) > 0)).any())


def _encode_column(name: str, raw_values: pd.Series) -> tuple[np.ndarray, list[Any]]:
    """Return the codes and distinct values of `raw_values`. `name` is for the error message."""
    try:
        codes, distinct_values = pd.factorize(raw_values)
    except TypeError, NotImplementedError:
        raise InputError(f"Column {name!r} holds lists or records, not single values.") from None
    return codes, distinct_values.tolist()


def _convert_vectorized(spec: InputSpec, raw_values: pd.Series) -> np.ndarray | None:
    """Return `raw_values` as float64, or None if some value needs to be parsed individually."""
    dtype = raw_values.dtype
    if dtype.kind in "fiub":
        return raw_values.to_numpy(dtype=float, na_value=np.nan)
    if not isinstance(dtype, pd.StringDtype | pd.ArrowDtype) or spec.is_strict_flag:
        return None
    import pyarrow as pa

    from distbench.core.value_arrays import parse_plain_numbers

    array = pa.array(raw_values)
    if pa.types.is_decimal(array.type):
        # Arrow's direct cast to float can be off by one ULP, which matters at a threshold.
        return parse_plain_numbers(array.cast(pa.string()), ".")
    if array.type in (pa.string(), pa.large_string()):
        return parse_plain_numbers(array, spec.spelling.decimal, spec.spelling.missing)
    return None
