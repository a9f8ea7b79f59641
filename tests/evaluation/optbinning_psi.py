"""Prints optbinning's PSI by feature as JSON. Runs in the environment `.venv-optbinning`.

Standard input is a pickle of `(reference, current, cuts_by_feature)`; the target is `fraud`.
"""

import pickle
import sys

from optbinning import BinningProcess, Scorecard
from optbinning.scorecard import ScorecardMonitoring
from sklearn.linear_model import LogisticRegression

reference, current, cuts_by_feature = pickle.load(sys.stdin.buffer)
names = list(cuts_by_feature)
fixed_bins = {
    name: {"user_splits": cuts, "user_splits_fixed": [True] * len(cuts), "monotonic_trend": None}
    for name, cuts in cuts_by_feature.items()
}
X_reference, X_current = reference[names].astype(float), current[names].astype(float)
scorecard = Scorecard(BinningProcess(names, binning_fit_params=fixed_bins), LogisticRegression())
monitor = ScorecardMonitoring(scorecard.fit(X_reference, reference.fraud))
monitor.fit(X_current, current.fraud, X_reference, reference.fraud)
print(monitor.psi_variable_table(style="summary").set_index("Variable")["PSI"].to_json())
