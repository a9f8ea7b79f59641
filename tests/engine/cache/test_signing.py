import pickle
import stat
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from distbench.core.errors import InputError, RunError
from distbench.engine.cache.signing import KEY_FILE_VARIABLE, KEY_VARIABLE, load_signing_key
from distbench.engine.cache.store import TaskCache
from distbench.engine.job import JobResult, SerializedValue

KEY, OTHER_KEY = "a" * 32, "b" * 32
TEAM_SECRET = "0123456789abcdef" * 2


@pytest.fixture
def user_key_path(tmp_path, monkeypatch):
    monkeypatch.delenv(KEY_VARIABLE, raising=False)
    monkeypatch.delenv(KEY_FILE_VARIABLE, raising=False)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    return tmp_path / "config/distbench/cache-key"


def test_concurrent_first_uses_create_one_private_key_file(user_key_path):
    with ThreadPoolExecutor(4) as threads:
        keys = set(threads.map(lambda _: load_signing_key(), range(8)))
    assert keys == {user_key_path.read_bytes().strip()}
    assert stat.S_IMODE(user_key_path.stat().st_mode) == 0o600
    assert list(user_key_path.parent.iterdir()) == [user_key_path]
    user_key_path.unlink()
    assert load_signing_key() not in keys


def test_user_key_file_that_others_can_read_is_rejected(user_key_path):
    load_signing_key()
    user_key_path.chmod(0o644)
    with pytest.raises(InputError, match="chmod 600"):
        load_signing_key()


def test_unwritable_home_gives_a_process_key_and_one_warning(user_key_path, tmp_path, caplog):
    (tmp_path / "config").touch()
    assert load_signing_key() == load_signing_key()
    (message,) = caplog.messages
    assert KEY_VARIABLE in message


def test_variable_and_key_file_give_the_same_team_key(user_key_path, tmp_path, monkeypatch):
    (key_file := tmp_path / "team-key").write_text(f"{TEAM_SECRET}\n")
    monkeypatch.setenv(KEY_FILE_VARIABLE, str(key_file))
    assert load_signing_key() == TEAM_SECRET.encode()
    key_file.unlink()
    monkeypatch.setenv(KEY_VARIABLE, TEAM_SECRET)
    assert load_signing_key() == TEAM_SECRET.encode()
    assert not user_key_path.exists()


@pytest.mark.parametrize(
    ("variable", "cause"), [(KEY_VARIABLE, "fewer than 32"), (KEY_FILE_VARIABLE, "No such file")]
)
def test_invalid_key_is_rejected_without_quoting_it(user_key_path, monkeypatch, variable, cause):
    monkeypatch.setenv(variable, "short-secret")
    with pytest.raises(InputError, match=f"{variable}.*{cause}") as error:
        load_signing_key()
    assert "short-secret" not in str(error.value)


def test_users_with_different_keys_keep_separate_entries(tmp_path):
    for secret in (b"first", b"second"):
        cache = TaskCache(tmp_path, secret)
        assert KEY not in cache
        cache.put(KEY, SerializedValue.from_value(secret), 0.0)
    for secret in (b"first", b"second"):
        assert TaskCache(tmp_path, secret).get(KEY).result.deserialize() == secret


def test_entry_signed_with_another_key_is_never_unpickled(tmp_path, monkeypatch):
    cache, job_result = TaskCache(tmp_path), JobResult("ok", SerializedValue.from_value(1))
    other_user_writer = TaskCache(tmp_path, b"another key").make_writer(KEY)
    replace(other_user_writer, path=cache.make_writer(KEY).path)(job_result)
    replace(cache.make_writer(KEY), path=cache.make_writer(OTHER_KEY).path)(job_result)
    assert len(list(tmp_path.rglob("*.entry"))) == 2
    monkeypatch.setattr(pickle, "loads", lambda _: pytest.fail("The entry was unpickled."))
    assert cache.get_many([KEY, OTHER_KEY]) == [None, None]


def test_pickled_writer_stores_an_entry_and_omits_the_signing_key(tmp_path):
    cache = TaskCache(tmp_path, TEAM_SECRET.encode())
    pickled_writer = pickle.dumps(cache.make_writer(KEY))
    assert TEAM_SECRET.encode() not in pickled_writer
    pickle.loads(pickled_writer)(JobResult("ok", SerializedValue.from_value(7), seconds=2.0))
    assert (cache.get(KEY).result.deserialize(), cache.get(KEY).seconds) == (7, 2.0)


def test_writer_raises_run_error_if_the_directory_is_unwritable(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(RunError, match=r"task cache.*Not a directory"):
        TaskCache(tmp_path / "file").make_writer(KEY)(JobResult("ok", SerializedValue(b"", ())))
