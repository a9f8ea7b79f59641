import pytest
from hypothesis import given, strategies as st

from distbench.engine.graph import Maybe, Task
from distbench.engine.schedule import Schedule, iter_dependencies


@given(st.lists(st.tuples(st.integers(0, 9), st.lists(st.integers(0, 9), max_size=3)), max_size=9))
def test_priority_is_critical_path_and_tasks_follow_their_dependencies(shape):
    tasks = []
    for cost, indices in shape:
        dependencies = [tasks[index] for index in indices if index < len(tasks)]
        tasks.append(Task("t", max, (dependencies[:1], *map(Maybe, dependencies[1:])), cost=cost))

    def compute_critical_path(task):
        return task.cost + max(
            (compute_critical_path(t) for t in tasks if task in iter_dependencies(t)), default=0
        )

    schedule = Schedule(tasks)
    assert schedule.priority == {task: compute_critical_path(task) for task in tasks}
    ready, finished = schedule.get_initial_tasks(), []
    while ready:
        task = ready.pop()
        assert set(iter_dependencies(task)) <= set(finished)
        finished.append(task)
        ready += schedule.mark_finished(task)
    assert sorted(finished, key=tasks.index) == tasks


def test_dependency_outside_the_graph_is_rejected():
    with pytest.raises(ValueError, match="b needs a"):
        Schedule([Task("b", max, (Task("a", max),))])
