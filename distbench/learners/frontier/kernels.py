"""The two inner loops of the search. They are small because each new install compiles them."""

import numpy as np
from numba import njit

from distbench.learners.coverage import BIT_INDEX_BY_RESIDUE


@njit(cache=True)
def accumulate_histogram(
    words: np.ndarray,
    codes: np.ndarray,
    mass: np.ndarray,
    first_feature: int,
    histogram: np.ndarray,
) -> None:
    """Add the mass of each row in a bitset to `histogram`, in place.

    Parameters
    ----------
    words : uint32 array. Row i is in the set if bit `i % 32` of `words[i // 32]` is set.
    codes : uint8 array of shape (rows, features).
    mass : complex array of shape (rows,). See `MassTable`.
    first_feature : the column of `codes` that `histogram[0]` belongs to.
    histogram : complex array of shape (features to scan, CODE_COUNT).
    """
    for word_index in range(len(words)):
        word = np.int64(words[word_index])
        while word:
            # Unsigned indices let Numba skip its check for negative ones.
            lowest_bit = np.uint64(word & -word)
            row = np.uint64(32 * word_index + BIT_INDEX_BY_RESIDUE[lowest_bit % np.uint64(67)])
            word &= word - 1
            row_mass = mass[row]
            for feature in range(histogram.shape[0]):
                histogram[feature, codes[row, np.uint64(first_feature + feature)]] += row_mass


@njit(cache=True, error_model="numpy")
def find_best_conditions(
    histogram: np.ndarray,
    cut_counts: np.ndarray,
    is_ordered: np.ndarray,
    directions: np.ndarray,
    base_mass: complex,
    scaled_budget: float,
    objectives: np.ndarray,
    best_conditions: np.ndarray,
) -> None:
    """Find each feature's best condition, given that the rows it matches are added to a cover.

    Parameters
    ----------
    histogram : complex array of shape (features, CODE_COUNT): the mass of the candidate rows.
    cut_counts, is_ordered, directions : arrays of shape (features,), as in `BinnedRows`.
    base_mass : the mass of the rows that are already covered.
    scaled_budget : the alert rate at which the load is 1.
    objectives : output of shape (features,): the best value of `search.compute_objective`.
    best_conditions : output of shape (features, 3): the best `cut`, `negated` and `missing`.
    """
    scale = 1 / scaled_budget
    for feature in range(histogram.shape[0]):
        mass_by_code = histogram[feature]
        present_mass = 0j
        for code in range(1, cut_counts[feature] + 2):
            present_mass += mass_by_code[code]
        best_objective = -1.0
        for missing in range(2 if mass_by_code[0].imag > 0 else 1):
            start_mass = base_mass + mass_by_code[0] if missing else base_mass
            matched_mass = 0j
            for cut in range(cut_counts[feature] + 1):
                if cut:
                    bin_mass = mass_by_code[cut]
                    if bin_mass.imag == 0:
                        continue
                    matched_mass = matched_mass + bin_mass if is_ordered[feature] else bin_mass
                for negated in range(2):
                    # Direction 1 forbids `code <= cut`, and direction -1 forbids its negation.
                    if cut and directions[feature] == 1 - 2 * negated:
                        continue
                    total = start_mass + (present_mass - matched_mass if negated else matched_mass)
                    # gain⁴ / (1 + load⁸), by repeated squaring, dividing only for a new best.
                    gain_squared, load_squared = total.real * total.real, (total.imag * scale) ** 2
                    numerator, load_fourth = (
                        gain_squared * gain_squared,
                        load_squared * load_squared,
                    )
                    denominator = 1 + load_fourth * load_fourth
                    if numerator > best_objective * denominator:
                        best_objective = numerator / denominator
                        best_conditions[feature, 0] = cut
                        best_conditions[feature, 1] = negated
                        best_conditions[feature, 2] = missing
        objectives[feature] = best_objective
