import copy
import os
import pickle
import subprocess
import sys
import threading
import tracemalloc
from dataclasses import dataclass
from functools import cached_property, partial
from types import ModuleType

import numpy as np
import pandas as pd
import pydantic
import pytest
from hypothesis import given, strategies as st

from distbench.engine.cache.content import UnhashableValueError, compute_digest

USER_CODE = """
import enum, functools, math, re
from dataclasses import dataclass, field
import pydantic

LIMIT = 101
PATTERN = re.compile("102")

class Kind(enum.Enum):
    A = 103

class Options(pydantic.BaseModel):
    depth: int = 104

class Base:
    def inherited(self):
        return 105

@dataclass(frozen=True)
class Learner(Base):
    size: int = 106
    later: list[Undefined] | None = None
    tags: list = field(default_factory=lambda: [107])

    @property
    def double(self):
        return 108

    @staticmethod
    def static():
        return 109

@functools.cache
def helper(x, scale=110):
    return helper(x - 1) if x in {"a", "b", "c"} else math.sqrt(111)

def closure[T](n: T) -> Undefined:
    return lambda: n

inner = closure(112)

def task():
    import json
    return [LIMIT for _ in "x"], PATTERN, Kind, Options(), Learner(), helper(1), inner()
"""


def make_module(source):
    module = ModuleType("users_module")
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, module.__name__, module)
        exec(source, vars(module))
    return module


@dataclass(frozen=True)
class TreeSettings:
    depth: int

    @cached_property
    def leaves(self):
        return 2**self.depth


class PydanticOptions(pydantic.BaseModel):
    depth: int = 3


def make_frame(levels=("a", "b"), values=(1.0, np.nan, 3.0)):
    return pd.DataFrame(
        {"x": values, "z": [0.5, 1.5, 2.5], "c": pd.Categorical(["a", "b", None], levels)}
    )


PLAIN_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 2) | st.text("a:1", max_size=2) | st.just(1.0),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.tuples(inner, inner)
        | st.dictionaries(st.text("ab", max_size=1), inner, max_size=2)
    ),
    max_leaves=6,
)


@given(st.lists(PLAIN_VALUES, max_size=20))
def test_digests_are_equal_exactly_when_values_are(values):
    pairs = {(repr(value), compute_digest(value)) for value in [*values, *copy.deepcopy(values)]}
    assert len(pairs) == len({text for text, _ in pairs}) == len({digest for _, digest in pairs})


def test_different_values_have_different_digests():
    grid = np.arange(6).reshape(2, 3)
    values = [
        *(grid, grid.T, grid.ravel(), grid.astype(float), grid.view("datetime64[s]"), grid[:0]),
        *(grid.view("datetime64[D]"), grid.astype(object), np.array(1), np.int64(1), 1),
        *(np.ma.masked_equal(grid, 1), np.ma.masked_equal(grid, 2)),
        *(
            make_frame(),
            make_frame(levels=("b", "a")),
            make_frame(levels=["a", "b", "c"]),
            make_frame()[::-1],
        ),
        *(
            make_frame(values=(1.0, 2.0, 3.0)),
            make_frame().rename(columns={"x": "y"}),
            make_frame()[["z", "x"]],
        ),
        *(pd.Series(["a", None]), pd.Series(["a", "nan"]), pd.Series(["a", None], name="n")),
        *(pd.Series([1, None], dtype="Int64"), pd.Series([1, 0], dtype="Int64")),
        *(pd.Series(pd.to_datetime([day])) for day in ("2020-01-01", "2020-01-02")),
        *(
            TreeSettings(1),
            TreeSettings(2),
            PydanticOptions(),
            PydanticOptions(depth=4),
            {1},
            frozenset({1}),
            b"1",
            "1",
        ),
        *(partial(max, 1), partial(min, 1), partial(max, default=1), np.add, np.subtract),
    ]
    digests = [compute_digest(value) for value in values]
    assert len(set(digests)) == len(values)


def test_digest_ignores_memory_layout_and_object_identity():
    shared_list = [1, "text"]
    assert compute_digest([shared_list, shared_list]) == compute_digest(
        [[1, "text"], [1, "".join(["te", "xt"])]]
    )
    grid = np.arange(200_000.0).reshape(-1, 4)
    assert (
        compute_digest(grid)
        == compute_digest(np.asfortranarray(grid))
        == compute_digest(np.repeat(grid, 2, 1)[:, ::2])
    )
    assembled = make_frame()[["x"]].assign(z=make_frame()["z"], c=make_frame()["c"])
    assembled["c"].cat.categories.get_loc("a")
    assert (
        compute_digest(make_frame())
        == compute_digest(assembled)
        == compute_digest(pickle.loads(pickle.dumps(make_frame())))
    )
    used = TreeSettings(2)
    assert used.leaves == 4
    assert compute_digest(used) == compute_digest(TreeSettings(2))
    assert compute_digest(PydanticOptions()) == compute_digest(PydanticOptions(depth=3))


def test_cyclic_value_is_hashed():
    first, second = [1], [2]
    first.append(first)
    second.append(second)
    assert compute_digest(first) == compute_digest(copy.deepcopy(first)) != compute_digest(second)


@pytest.mark.parametrize("number", range(101, 113))
def test_editing_any_dependency_of_a_function_changes_its_digest(number):
    before, after = make_module(USER_CODE), make_module(USER_CODE.replace(str(number), "999"))
    assert compute_digest(before.task) != compute_digest(after.task)


def test_digest_ignores_comments_and_unrelated_code():
    edited = make_module(f"{USER_CODE}# a comment\ndef other(): pass")
    assert compute_digest(edited.task) == compute_digest(make_module(USER_CODE).task)


def test_using_a_class_does_not_change_its_digest():
    module = make_module("class Plain:\n    depth: int = 2")
    before = compute_digest(module.Plain)
    assert copy.copy(module.Plain()).depth == 2 and module.Plain.__annotations__
    assert compute_digest(module.Plain) == before


def test_user_module_is_hashed_by_content():
    assert compute_digest(make_module("def f(): return 1")) != compute_digest(
        make_module("def f(): return 2")
    )


def test_class_without_module_is_hashed_by_content():
    first, second = {}, {}
    exec("class C: x = 1", first)
    exec("class C: x = 2", second)
    assert compute_digest(first["C"]) != compute_digest(second["C"])


def test_unhashable_value_raises():
    lazy = make_module("def f():\n import users_other_file").f
    for value in ([threading.Lock()], (n for n in "ab"), lazy):
        with pytest.raises(UnhashableValueError):
            compute_digest(value)


def test_digests_are_the_same_under_any_hash_seed():
    code = f"""{USER_CODE}
from distbench.engine.cache.content import compute_digest
print(compute_digest([task, Learner(), Options(depth=1), set("abcdefgh")]).hex())"""
    digests = {
        subprocess.check_output(
            [sys.executable, "-c", code], env=os.environ | {"PYTHONHASHSEED": n}, timeout=240
        )
        for n in "12"
    }
    assert len(digests) == 1


def test_a_large_frame_is_not_copied():
    table = pd.DataFrame(np.zeros((1_000_000, 5)), copy=False)
    tracemalloc.start()
    digest = compute_digest(table)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert digest is not None
    assert peak < table.memory_usage().sum() / 10
