import pytest

from distbench.engine.backlog import JobQueue
from distbench.engine.batching import MAX_BATCH_SIZE, TARGET_BATCH_SECONDS, BatchBuilder
from distbench.engine.job import Job, SerializedValue


def make_job(graph_id=0, duration_key="fit"):
    return Job(SerializedValue(b"", ()), (), None, 1.0, False, graph_id, duration_key, None)


def pop_batch_sizes(jobs, durations, max_size=1000):
    builder, queue, sizes = BatchBuilder(), JobQueue(), []
    for seconds in durations:
        builder.record_duration(jobs[0], seconds)
    queue.add(jobs)
    while queue:
        sizes.append(len(builder.pop_batch(queue, max_size)))
    return sizes


@pytest.mark.parametrize(
    ("durations", "expected_size"),
    [
        ([], 1),
        ([2.0], 1),
        ([TARGET_BATCH_SECONDS / 4], 4),
        ([0.0], MAX_BATCH_SIZE),
        ([0.0, 2.0], 1),
        ([2.0, 0.0], 1),
        ([2.0, *[0.0] * 50], MAX_BATCH_SIZE),
    ],
)
def test_batch_size_follows_the_measured_durations(durations, expected_size):
    jobs = [make_job() for _ in range(2 * MAX_BATCH_SIZE)]
    assert set(pop_batch_sizes(jobs, durations)) == {expected_size}


def test_batch_ends_at_max_size_another_graph_or_another_duration_key():
    jobs = [*(make_job() for _ in range(5)), make_job(1), make_job(1), make_job(1, "score")]
    assert pop_batch_sizes(jobs, [0.0], max_size=3) == [3, 2, 2, 1]
