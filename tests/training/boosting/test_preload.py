import subprocess
import sys

from distbench.studies.whitebox.config import WhiteboxSettings

SEARCH_SCRIPT = """
import sys, numpy as np, pandas as pd
import {}
from distbench.training.boosting.search import search_hyperparameters
values = np.arange(60.0)
search_hyperparameters(pd.DataFrame(values), values % 3 == 0, None, None, 0)
assert "lightgbm" in sys.modules and "sklearn" not in sys.modules
import sklearn
"""


def test_a_worker_searches_without_scikit_learn_and_can_still_import_it():
    (module,) = WhiteboxSettings().preload
    subprocess.run([sys.executable, "-c", SEARCH_SCRIPT.format(module)], check=True, timeout=240)


def test_custom_factory_preloads_lightgbm_with_scikit_learn():
    assert WhiteboxSettings(ceiling={"factory": "operator:eq"}).preload == ["lightgbm"]
