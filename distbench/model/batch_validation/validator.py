"""Validates a batch against the training profile: blank, rescaled and recoded inputs.

An input is rejected only if a block of rows is anomalous and the whole batch also has more such
values than the profile and ordinary drift explain. Sorting a valid batch concentrates its blanks
and its tails in a few blocks, but does not change their totals.
"""

from distbench.core.errors import InputError
from distbench.model.batch_validation.block_counts import BLOCK_ROW_COUNT
from distbench.model.batch_validation.input_checks import (
    InputCheck,
    UnprofiledBlankCheck,
    create_checks,
)
from distbench.model.columns import Columns
from distbench.model.inputs import Contract

_SCREENING_ROW_COUNT = 4096
_MAX_SCREENING_STRIDE = 47  # a prime under half a block, so that every block is sampled


class BatchValidator:
    """Validates a batch against `contract`, whole or in chunks, in constant memory."""

    def __init__(self, contract: Contract) -> None:
        self._is_contract_assumed = contract.is_assumed
        self._checks = [
            check for column in contract.inputs.values() for check in create_checks(column)
        ]

    def add_rows(self, columns: Columns, is_whole_batch: bool = False) -> None:
        """Add the next rows.

        With `is_whole_batch`, no other rows may be added, and a numeric input is counted in full
        only if a systematic sample has more outliers than training had.
        """
        stride = min(columns.size // _SCREENING_ROW_COUNT, _MAX_SCREENING_STRIDE) | 1
        for check in self._checks:
            if not (is_whole_batch and stride > 1 and check.can_skip_full_count(columns, stride)):
                check.add_rows(columns)

    def list_errors(self) -> list[str]:
        """Return a message for each input that fails a check on the rows added so far."""
        return list(self._collect_errors().values())

    def finalize_messages(self, allow_unusual: bool = False) -> list[str]:
        """Return all errors and warnings. Without `allow_unusual`, an error raises InputError."""
        errors = self._collect_errors()
        if not allow_unusual and any(map(self._should_block_scoring, errors)):
            raise InputError(
                f"{' '.join(errors.values())} Check where these rows came from, or set "
                "`allow_unusual` to score them as they are.",
                config_keys=["allow_unusual"],
            )
        broken_names = {check.column.name for check in errors}
        intact_checks = (check for check in self._checks if check.column.name not in broken_names)
        warnings = (check.describe_warning() for check in intact_checks)
        return [*errors.values(), *filter(None, warnings)]

    def _collect_errors(self) -> dict[InputCheck, str]:
        """Return one error per input: that of its last failed check, which is the most specific."""
        errors = {
            check.column.name: (check, error)
            for check in self._checks
            if (error := check.describe_error())
        }
        return dict(errors.values())

    def _should_block_scoring(self, check: InputCheck) -> bool:
        """Return whether the failure of `check` raises an error rather than a warning.

        An input without a profile may be sparse, and a format 1 model never rejects a batch.
        """
        if not isinstance(check, UnprofiledBlankCheck):
            return True
        return not self._is_contract_assumed and check.counter.row_count >= BLOCK_ROW_COUNT
