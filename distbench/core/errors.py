"""Exceptions whose messages are shown to the user without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class DistbenchError(Exception):
    """Base class of `InputError` and `RunError`.

    `config_keys` are the config keys that the message refers to. The command line uses them to
    suggest the corresponding flags.
    """

    def __init__(self, *args: object, config_keys: Iterable[str] = ()) -> None:
        super().__init__(*args)
        self.config_keys = tuple(config_keys)


class InputError(DistbenchError, ValueError):
    """Invalid input, such as a bad config or data file. The command line exits with 2.

    Parameters
    ----------
    *args : object
        The message, which states the cause and the fix.
    config_keys : iterable of str, default=()
        The config keys that the message refers to.
    """


class RunError(DistbenchError, RuntimeError):
    """A failure of the environment, such as a full disk, on valid input.

    The command line exits with 1, or with 3 for `distbench evaluate`.

    Parameters
    ----------
    *args : object
        The message, which states the cause and the fix.
    config_keys : iterable of str, default=()
        The config keys that the message refers to.
    """


def get_config_keys(error: BaseException | None) -> list[str]:
    """Return the `config_keys` of `error` and of the exceptions that it was raised from.

    Callers often catch an error and raise it again with a prefix, such as the dataset's name.
    """
    keys: list[str] = []
    while error is not None:
        if isinstance(error, DistbenchError):
            keys += error.config_keys
        error = error.__context__
    return list(dict.fromkeys(keys))


def make_unknown_name_error(description: str, name: str, valid_names: Iterable[str]) -> InputError:
    """Return the error for a `name` that is not in `valid_names`, suggesting the closest match.

    `description` says what the name identifies, such as "learner".
    """
    by_lowercase = {candidate.lower(): candidate for candidate in valid_names}
    nearest = get_close_matches(name.lower(), by_lowercase, n=1, cutoff=0)
    hint = f" The nearest is {by_lowercase[nearest[0]]!r}." if nearest else ""
    return InputError(f"Unknown {description} {name!r}.{hint}")
