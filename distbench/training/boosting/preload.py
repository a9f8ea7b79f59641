"""Imports LightGBM with scikit-learn hidden, for preloading in a local worker process.

scikit-learn accounts for 80% of LightGBM's import time. Only `LGBMClassifier` and the other
scikit-learn wrappers need it, so a worker that may run user code must not import this module.
"""

import sys
from typing import Any

if "sklearn" not in sys.modules:
    modules: dict[str, Any] = sys.modules
    modules["sklearn"] = None  # makes `import sklearn` raise ImportError
    try:
        import lightgbm  # noqa: F401
    finally:
        del modules["sklearn"]
