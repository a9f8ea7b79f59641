"""Vectorized number parsing with Arrow. It agrees with `values.to_number` on plain numbers."""

from collections.abc import Collection
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distbench.core.values import NUMERIC_MISSING_TOKENS, PADDING


def parse_plain_numbers(
    text: pa.Array, decimal: str | None, missing: Collection[str] = ()
) -> np.ndarray | None:
    """Return `text` as floats, or None unless every value is a plain number or a missing token.

    `decimal` is the decimal mark, and `missing` lists additional missing tokens.
    """
    values = _cast_to_float(text, decimal)
    return _cast_to_float(mask_missing_tokens(text, missing), decimal) if values is None else values


def mask_missing_tokens(text: pa.Array, missing: Collection[str] = ()) -> pa.Array:
    """Return `text` without padding, with null for the default missing tokens and for `missing`."""
    text = pc.utf8_trim(text, PADDING)
    missing_tokens = pa.array(
        [*NUMERIC_MISSING_TOKENS, *(token.lower() for token in missing)], text.type
    )
    return pc.if_else(pc.is_in(pc.utf8_lower(text), missing_tokens), None, text)


def _cast_to_float(text: pa.Array, decimal: str | None) -> np.ndarray | None:
    if decimal != "." and pc.any(pc.match_substring(text, ".")).as_py():
        return None
    if decimal == ",":
        text = pc.replace_substring(text, ",", ".")
    with suppress(pa.ArrowInvalid):
        # A failing cast is slow because it visits every value, so try a prefix first.
        text[:50].cast(pa.float64())
        return text.cast(pa.float64()).to_numpy(zero_copy_only=False)
    return None
