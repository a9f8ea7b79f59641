"""A learner that fails on demand, for testing the fault handling of a run or a cluster."""

import hashlib
import signal
import time
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from distbench.data.dataset import Rows
from distbench.learners.baselines.decision_tree import DecisionTree, UnprunedTree
from distbench.model.scorers import Trees

_TREE = DecisionTree(max_depth=3)


@dataclass(frozen=True)
class Debug:
    """Performs `action` in `generate`, then fits a small tree if no failure resulted."""

    action: Literal["none", "raise", "sleep", "spin", "segfault", "memory"] = "none"
    seconds: Annotated[float, Field(ge=0, le=3600)] = 60  # duration of `action`
    megabytes: Annotated[int, Field(ge=1, le=65_536)] = 256

    def generate(self, rows: Rows, seed: int) -> UnprunedTree | None:
        match self.action:
            case "raise":
                raise RuntimeError("The debug learner was asked to fail.")
            case "sleep":
                time.sleep(self.seconds)
            case "spin":
                _block_in_native_call(self.seconds)
            case "segfault":
                signal.raise_signal(signal.SIGSEGV)
            case "memory":
                allocation = np.ones(self.megabytes << 20, dtype=np.uint8)
                time.sleep(self.seconds)
                del allocation
                # Simulate the kernel's out-of-memory killer without exhausting memory.
                signal.raise_signal(signal.SIGKILL)
        return _TREE.generate(rows, seed)

    def select(self, generated: UnprunedTree | None, rows: Rows, budget: float) -> Trees:
        return _TREE.select(generated, rows, budget)


def _block_in_native_call(seconds: float) -> None:
    """Spend about `seconds` in one native call, which no Python signal handler can interrupt."""
    calibration_rounds, start = 20_000, time.thread_time()
    hashlib.pbkdf2_hmac("sha256", b"", b"", calibration_rounds)
    rounds = calibration_rounds * seconds / max(time.thread_time() - start, 1e-4)
    hashlib.pbkdf2_hmac("sha256", b"", b"", int(np.clip(rounds, 1, 2**31 - 1)))
