"""Converts flags to config keys, and suggests the flags for the config keys of an error."""

import re
from argparse import Namespace
from collections.abc import Iterable
from typing import Any


def get_provided_flags(arguments: Namespace, names: Iterable[str]) -> dict[str, Any]:
    """Return the values, by config key, of the flags in `names` that `arguments` contains."""
    keys = {name: getattr(arguments, name) for name in names if name in arguments}
    if len(keys.get("positive", ())) == 1:
        keys["positive"] = keys["positive"][0]
    return keys


def format_flag_hint(config_keys: Iterable[str], arguments: Namespace) -> str:
    """Return a sentence that lists the current command's flags for `config_keys`.

    It is empty if the command has none of these flags, or if the user passed a config file.
    """
    if getattr(arguments, "config", None):
        return ""
    command_flags = re.findall(r"--[\w-]+", arguments.parser.format_usage())
    names = [key.replace("_", "-") for key in config_keys]
    candidates = [flag for name in names for flag in (f"--no-{name}", f"--{name}")]
    flags = [flag for flag in candidates if flag in command_flags]
    return f" On the command line: {', '.join(flags)}." if flags else ""
