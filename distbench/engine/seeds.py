"""Deterministic seeds that do not depend on when or where a task runs."""

import hashlib
import json
import operator


def derive_seed(*parts: int | str) -> int:
    """Return a seed below 2**31 that depends only on `parts`, in any process on any machine."""
    text = json.dumps([part if isinstance(part, str) else operator.index(part) for part in parts])
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:4], "big") >> 1
