"""The canonical hash of a model file. Standard library only."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any


def compute_document_hash(document: Mapping[str, Any]) -> str:
    """Return the SHA-256 of `document` without its `hash` key, in canonical JSON form."""
    body = {key: value for key, value in document.items() if key != "hash"}
    text = json.dumps(body, sort_keys=True, separators=(",", ":"), allow_nan=False)
    return hashlib.sha256(text.encode()).hexdigest()
