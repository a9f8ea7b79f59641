"""The callback interface through which a run reports its progress."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from distbench.engine.graph import Outcome, Task

if TYPE_CHECKING:
    from distbench.data.load import LoadedDataset

_log = logging.getLogger("distbench")


class ProgressListener:
    """Receives the events of a run and logs them. The CLI subclasses it to show a progress bar."""

    def on_dataset_loaded(self, loaded: LoadedDataset) -> None:
        """Report the notes of a dataset that has just been loaded."""
        for note in loaded.notes:
            self.on_warning(f"{loaded.name}: {note}")

    def on_note(self, message: str) -> None:
        """Report an informational `message`."""
        _log.info(message)

    def on_warning(self, message: str) -> None:
        """Report a warning `message`."""
        _log.warning(message)

    @contextmanager
    def track_tasks(self, task_count: int) -> Iterator[Callable[[Task, Outcome], None]]:
        """Yield a callback that is called as each of `task_count` tasks finishes."""
        yield lambda task, outcome: _log.info("%s: %s", task.name, outcome.status)
