import warnings

import pytest

from distbench.learners.isolation import isolate_library_fit


@pytest.mark.parametrize("category", [DeprecationWarning, FutureWarning])
def test_user_warnings_are_suppressed_and_deprecations_are_not(category):
    with warnings.catch_warnings(record=True, action="always") as recorded, isolate_library_fit(0):
        warnings.warn("It did not converge.", UserWarning, stacklevel=1)
        warnings.warn("This argument will go.", category, stacklevel=1)
    assert [warning.category for warning in recorded] == [category]
