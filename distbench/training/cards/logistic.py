"""Ridge logistic regression by Newton's method, for cards and for calibration."""

import numpy as np

_BLOCK_ROWS = 8_192
_MAX_STEPS = 50


def sigmoid(logit: np.ndarray) -> np.ndarray:
    """Return the logistic function of `logit`, in a form that cannot overflow."""
    return 0.5 + 0.5 * np.tanh(logit / 2)


def fit_logistic(
    X: np.ndarray,
    positives: np.ndarray,
    totals: np.ndarray,
    prior: np.ndarray,
    penalty: np.ndarray,
    start: np.ndarray | None = None,
) -> np.ndarray:
    """Return the coefficients that minimise log loss + Σ penalty × (coefficient − prior)² / 2.

    Parameters
    ----------
    X : design matrix of shape (rows, coefficients). No intercept column is added.
    positives, totals : row i represents `totals[i]` cases, of which `positives[i]` are positive.
    prior, penalty : the centre and strength of the ridge penalty, per coefficient.
    start : the initial coefficients; by default `prior`.
    """

    def evaluate_loss(beta: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        gradient, hessian = penalty * (beta - prior), np.diag(penalty)
        loss = gradient @ (beta - prior) / 2
        for block_start in range(0, len(X), _BLOCK_ROWS):
            rows = slice(block_start, block_start + _BLOCK_ROWS)
            block = X[rows].astype(float)
            logit = block @ beta
            probability = sigmoid(logit)
            loss += totals[rows] @ np.logaddexp(0, logit) - positives[rows] @ logit
            gradient += block.T @ (totals[rows] * probability - positives[rows])
            block *= np.sqrt(totals[rows] * probability * (1 - probability))[:, None]
            hessian += block.T @ block
        return loss, gradient, hessian

    beta = np.array(prior if start is None else start, dtype=float)
    loss, gradient, hessian = evaluate_loss(beta)
    step = np.linalg.solve(hessian, gradient)
    for _ in range(_MAX_STEPS):
        if gradient @ step < 1e-4:
            return beta - step
        trial = evaluate_loss(beta - step)
        if trial[0] < loss:
            beta, (loss, gradient, hessian) = beta - step, trial
            step = np.linalg.solve(hessian, gradient)
        else:
            step /= 2
    return beta
