"""Computes a task's cache key from its call, its dependencies' keys and the software versions."""

import logging
from collections.abc import Iterator, Mapping
from typing import Any
from weakref import WeakKeyDictionary

from distbench.engine.cache.content import (
    HashContext,
    HashedDefinition,
    UnhashableValueError,
    compute_digest,
)
from distbench.engine.environment import TASK_LIBRARIES, get_task_software
from distbench.engine.graph import Maybe, Shared, Task, iter_references, substitute_references
from distbench.engine.job import InputPlaceholder
from distbench.user_code.scope import are_files_unchanged

# The key of a failed `Maybe` dependency, so that a result computed without it is cached separately.
FAILED_TASK_KEY = "failed"

_logger = logging.getLogger(__name__)


class CacheKeyBuilder:
    """Computes cache keys, hashing each `Shared` value only once.

    A key covers distbench's source, Python's version and the versions of the libraries that the
    task's function and arguments can import.
    """

    def __init__(self) -> None:
        self._software = get_task_software()
        self._software_digests: dict[frozenset[str], bytes] = {}
        self._shared_digests: WeakKeyDictionary[Shared, bytes] = WeakKeyDictionary()
        self._reported_causes: set[str] = set()

    def compute_key(
        self,
        task: Task,
        dependency_keys: Mapping[Task, str | None],
        definition_digests: dict[Any, HashedDefinition] | None = None,
    ) -> str | None:
        """Return the cache key of `task`, or None if it or a dependency is unhashable.

        `dependency_keys` has the result key of each task that `task` depends on. Calls that share
        the dict `definition_digests` hash each user function only once.
        """
        try:
            input_digests = list(self._iter_input_digests(task, dependency_keys))
            if None in input_digests:
                return None
            call = task.function, substitute_references(task.args, _to_placeholder)
            return self._hash_with_software((call, input_digests), definition_digests).hex()
        except UnhashableValueError as error:
            self._warn_uncached(task, str(error))
            return None

    def compute_result_key(
        self, task: Task, key: str | None, untracked_file_hashes: Mapping[str, str]
    ) -> str | None:
        """Return the key that represents the finished `task` in the keys of its dependents.

        It combines the task's own `key` with the `untracked_file_hashes` found at run time.
        """
        if key is None or not untracked_file_hashes:
            return key
        if not are_files_unchanged(untracked_file_hashes):
            files = ", ".join(sorted(untracked_file_hashes))
            self._warn_uncached(task, f"it used {files}, which differs here or is absent")
        return compute_digest((key, sorted(untracked_file_hashes.items()))).hex()

    def _hash_with_software(
        self, value: Any, definition_digests: dict[Any, HashedDefinition] | None = None
    ) -> bytes:
        """Return a digest of `value` and of the versions of the software that it can use."""
        context = HashContext({} if definition_digests is None else definition_digests)
        digest = compute_digest(value, context)
        libraries = frozenset(context.libraries)
        if libraries not in self._software_digests:
            unused_libraries = set(TASK_LIBRARIES) - libraries - {"cloudpickle"}
            self._software_digests[libraries] = compute_digest(
                [item for item in self._software.items() if item[0] not in unused_libraries]
            )
        return compute_digest(self._software_digests[libraries] + digest)

    def _warn_uncached(self, task: Task, cause: str) -> None:
        if cause not in self._reported_causes:
            self._reported_causes.add(cause)
            _logger.warning(
                f"The task {task.name!r} runs without the cache, as do similar tasks and "
                f"their dependents: {cause}."
            )

    def _iter_input_digests(
        self, task: Task, dependency_keys: Mapping[Task, str | None]
    ) -> Iterator[Any]:
        for reference in iter_references(task.args):
            if isinstance(reference, Shared):
                if reference not in self._shared_digests:
                    self._shared_digests[reference] = self._hash_with_software(reference.value)
                yield self._shared_digests[reference]
            else:
                yield dependency_keys[reference.task if isinstance(reference, Maybe) else reference]


def _to_placeholder(reference: object) -> InputPlaceholder:
    return InputPlaceholder(0)
