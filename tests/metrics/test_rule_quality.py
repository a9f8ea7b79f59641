import numpy as np
import pytest

import distbench


def test_worked_example():
    # 40 of 1,000 rows covered, 30 of them positive, at a base rate of 5%.
    assert distbench.lift(30, 40, 0.05) == pytest.approx(15)
    assert distbench.wracc(30, 40, 0.05, 1000) == pytest.approx(0.04 * (0.75 - 0.05))
    assert distbench.laplace(30, 40) == pytest.approx(31 / 42)
    assert distbench.m_estimate(30, 40, 0.05, m=10) == pytest.approx(30.5 / 50)


def test_metrics_at_zero_coverage():
    assert np.isnan(distbench.lift(0, 0, 0.05))
    assert distbench.wracc(0, 0, 0.05, 1000) == 0
    assert distbench.m_estimate(0, 0, 0.05) == 0.05
