"""Imports imodels with scikit-learn 1.10, which removed `LogisticRegression(penalty=...)`."""

import sys
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any

from distbench.core.optional_imports import require_library

_L1_RATIOS = {"l1": 1.0, "l2": 0.0, "elasticnet": 0.5}


@cache
def import_imodels() -> ModuleType:
    """Import and return imodels, with its `penalty` arguments translated to `l1_ratio`."""
    require_library("imodels.util.score", _import_with_patch)
    return sys.modules["imodels"]


def _import_with_patch(module: str) -> None:
    """Import imodels, and replace `LogisticRegression` in its `module` with a translating one."""
    from sklearn.linear_model import LogisticRegression

    from distbench.core.optional_imports import patch_attributes

    def init_with_penalty(self: Any, **arguments: Any) -> None:
        original_init(self, **_translate_penalty(arguments))

    original_init = LogisticRegression.__init__
    # imodels makes one such call at import time, before any of its modules can be patched.
    with patch_attributes(LogisticRegression, __init__=init_with_penalty):
        import_module("imodels")
        score_module: Any = import_module(module)
    score_module.LogisticRegression = lambda **arguments: LogisticRegression(
        **_translate_penalty(arguments)
    )


def _translate_penalty(arguments: dict[str, Any]) -> dict[str, Any]:
    """Replace `penalty` in `arguments` with the equivalent `l1_ratio`, and return `arguments`."""
    if "penalty" in arguments:
        arguments["l1_ratio"] = _L1_RATIOS[arguments.pop("penalty")]
    return arguments
