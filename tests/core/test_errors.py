"""Config keys stay attached to an error when it is wrapped or pickled."""

import pickle

import pytest
from pydantic import field_validator

from distbench.core.errors import InputError, get_config_keys
from distbench.core.settings import SettingsModel, validate_settings


def test_wrapped_error_inherits_config_keys():
    with pytest.raises(InputError) as raised:
        try:
            raise InputError("Set a date column.", config_keys=["date"])
        except InputError as error:
            raise InputError(f"claims: {error}", config_keys=["group", "date"]) from None
    assert get_config_keys(raised.value) == ["group", "date"]


def test_config_keys_survive_pickling():
    error = pickle.loads(pickle.dumps(InputError("Set a date column.", config_keys=["date"])))
    assert (str(error), error.config_keys) == ("Set a date column.", ("date",))


def test_validation_error_has_the_config_keys_of_its_validator():
    class FoldSettings(SettingsModel):
        folds: int

        @field_validator("folds")
        @classmethod
        def reject_folds(cls, folds):
            raise InputError("One fold needs a date column.", config_keys=["date"])

    with pytest.raises(InputError, match="folds: One fold") as raised:
        validate_settings(FoldSettings, {"folds": 1})
    assert get_config_keys(raised.value) == ["date"]
