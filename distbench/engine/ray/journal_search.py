"""Finds the journals of batches in a cluster. Ray does not report which node runs a task."""

import asyncio

from distbench.engine.ray.cluster import Cluster
from distbench.engine.ray.journal import BatchProgress, read_journals

# Requests are collected for this long per node, which bounds the rate of Ray calls.
COLLECT_SECONDS_PER_NODE = 0.01


class JournalSearch:
    """Answers concurrent requests for journals with one call to each live node of `cluster`."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._requests: list[tuple[str, asyncio.Future[BatchProgress | None]]] = []
        self._search_tasks: set[asyncio.Task[None]] = set()  # asyncio holds only weak references

    def find_progress(self, batch_id: str) -> asyncio.Future[BatchProgress | None]:
        """Return a future of the progress of `batch_id`, as read after this call.

        Its result is None if the batch is queued or has finished, or its node is lost.
        """
        if not self._requests:
            search_task = asyncio.create_task(self._search_nodes())
            self._search_tasks.add(search_task)
            search_task.add_done_callback(self._search_tasks.remove)
        future = asyncio.get_running_loop().create_future()
        self._requests.append((batch_id, future))
        return future

    async def _search_nodes(self) -> None:
        await asyncio.sleep(COLLECT_SECONDS_PER_NODE * len(self._cluster.nodes))
        requests, self._requests = self._requests, []
        batch_ids = [batch_id for batch_id, _ in requests]

        # Each reply is used at once, so that an unresponsive node does not delay the others.
        async def search_node(node_id: str) -> None:
            progress_by_id = await self._cluster.run_on_node(node_id, read_journals, batch_ids)
            for batch_id, future in requests:
                if batch_id in (progress_by_id or ()) and not future.done():
                    future.set_result(progress_by_id[batch_id])

        try:
            await asyncio.gather(*map(search_node, self._cluster.list_live_node_ids()))
        except Exception as error:
            for _, future in requests:
                if not future.done():
                    future.set_exception(error)
        for _, future in requests:
            if not future.done():
                future.set_result(None)
