"""Context managers that confine a library's side effects to its fit."""

import random
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

# Deprecations caused by the arguments that imodels' RuleFit passes to LogisticRegression.
_IMODELS_DEPRECATION_PATTERN = r"The solver 'liblinear' was deprecated|.*\bC\b.* was deprecated"


@contextmanager
def seed_global_generators(seed: int) -> Iterator[None]:
    """Seed the global generators of `random` and NumPy, and restore their states on exit.

    Some libraries draw from them, and accept no seed of their own.
    """
    saved_states = random.getstate(), np.random.get_state()
    random.seed(int(seed))
    np.random.seed(seed)
    try:
        yield
    finally:
        random.setstate(saved_states[0])
        np.random.set_state(saved_states[1])


@contextmanager
def isolate_library_fit(seed: int) -> Iterator[None]:
    """Seed the global generators, suppress warnings and skip scikit-learn's input validation.

    Built-in learners use this, since their inputs are already validated. Deprecation warnings may
    concern distbench's own calls, so they are suppressed only if imodels is known to cause them.
    """
    from sklearn import config_context

    skip_validation = config_context(assume_finite=True, skip_parameter_validation=True)
    with seed_global_generators(seed), warnings.catch_warnings(), skip_validation:
        warnings.simplefilter("ignore", UserWarning)
        warnings.simplefilter("ignore", RuntimeWarning)
        warnings.filterwarnings("ignore", _IMODELS_DEPRECATION_PATTERN, FutureWarning)
        yield
