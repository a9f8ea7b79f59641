"""Packs all inputs of a run into the single file that `submit` sends to the head.

A bundle is a tar archive of the inputs followed by a small zip archive, which Python runs as a
script. The inputs are outside the zip because an older Python on the head could not open a large
zip, and so could not report the version mismatch.
"""

import getpass
import io
import json
import os
import pickle
import sys
import tarfile
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO
from urllib.parse import urlsplit

import cloudpickle

from distbench.core.storage import is_remote, translate_storage_errors
from distbench.data import registry
from distbench.data.fetch.datasets import find_local_copy
from distbench.engine.cache.signing import KEY_VARIABLE, load_signing_key
from distbench.learners import catalog
from distbench.learners.plugins.loading import PluginLearner
from distbench.studies.study import Study
from distbench.tracking.manifest import GIT_VARIABLE, GitState, read_git_state
from distbench.user_code.code import UserCode
from distbench.user_code.sources import get_distribution_version
from distbench.workflow.planning import RunPlan
from distbench.workflow.remote import handshake
from distbench.workflow.remote.hosts import WorkerHosts

_REQUEST_FILE = "request.pickle"
_MIRROR_DIRECTORY = "mirror"
_MODULES_DIRECTORY = "modules"
_LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1", "0.0.0.0")
TRACKING_URI_VARIABLE = "MLFLOW_TRACKING_URI"


@dataclass(frozen=True)
class RunRequest:
    """The config of a submitted run, and what the head must verify before it starts."""

    # Pickled separately, because unpickling may import the user's modules. JSON would convert the
    # keys of a setting such as `class_weight: {0: 1, 1: 5}` to strings.
    pickled_config: bytes
    plan_id: str
    git: GitState
    libraries: dict[str, str]  # version of each library that the user's code imports
    hosts: WorkerHosts
    # Variables for the driver process. They may be secret, so they are not in the job's
    # `runtime_env`, which the dashboard shows.
    environment: dict[str, str] = field(default_factory=dict, repr=False)

    def apply_environment(self) -> None:
        """Set the submitter's git state and `environment` in this process."""
        os.environ.update(self.environment | {GIT_VARIABLE: json.dumps(self.git)})

    def load_config(self) -> Study:
        """Unpickle the config. Call this after `unpack_bundle` has extended the import path."""
        return pickle.loads(self.pickled_config)


def pack_bundle(path: Path, plan: RunPlan, config: Study, hosts: WorkerHosts) -> None:
    """Write a bundle to `path`. `config` differs from `plan.config` only in execution keys."""
    learners = (
        catalog.build_learner(spec) for spec in config.learner_specs if spec.seed_label == "plug-in"
    )
    plugin_codes = [learner.code for learner in learners if isinstance(learner, PluginLearner)]
    libraries = {name: get_distribution_version(name) for name in config.user_modules}
    libraries |= dict(pair for code in plugin_codes for pair in code.versions)
    environment = _build_driver_environment(config)
    request = pickle.dumps(
        RunRequest(
            cloudpickle.dumps(config), plan.id, read_git_state(), libraries, hosts, environment
        )
    )
    members = _list_config_files(config) | dict(_list_registry_files(config))
    contents = {_REQUEST_FILE: request} | dict(_list_module_files(plugin_codes, members))
    with translate_storage_errors(path):
        path.touch(0o600)  # the head's copy keeps this mode
        with tarfile.open(path, "w", dereference=True) as tar:
            for name, content in contents.items():
                header = tarfile.TarInfo(name)
                header.size = len(content)
                tar.addfile(header, io.BytesIO(content))
            for name, file in members.items():
                tar.add(file, name)
        with path.open("ab") as bundle:
            bundle.write(build_bootstrap_zip())


def build_bootstrap_zip() -> bytes:
    """Return the zip that ends a bundle. Its offsets are relative to its start, so stay small."""
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        for name, source in (("__main__", "start"), ("bundled_handshake", "handshake")):
            archive.writestr(f"{name}.py", Path(__file__).with_stem(source).read_bytes())
        archive.writestr(handshake.VERSIONS_FILE, json.dumps(handshake.get_software_versions()))
    return stream.getvalue()


def unpack_bundle(bundle: IO[bytes], directory: Path) -> RunRequest:
    """Extract `bundle` into `directory`, add its modules to `sys.path` and return its request."""
    bundle.seek(0)
    with translate_storage_errors(directory):
        with tarfile.open(fileobj=bundle, mode="r:") as tar:
            tar.extractall(directory)
        (directory / _MIRROR_DIRECTORY).mkdir(exist_ok=True)
    sys.path.insert(0, str(directory / _MODULES_DIRECTORY))
    return pickle.loads((directory / _REQUEST_FILE).read_bytes())


def relocate_config(config: Study, directory: Path) -> Study:
    """Return `config` with each local path replaced by that of its copy in `directory`."""
    new_paths = {file: directory / name for name, file in _list_config_files(config).items()}
    relocated = config.map_file_paths(lambda file: new_paths.get(file, file))
    return relocated.model_copy(update={"mirror": directory / _MIRROR_DIRECTORY})


def _build_driver_environment(config: Study) -> dict[str, str]:
    """Return the submitter's settings that the driver needs. Cloud credentials are not included."""
    environment = {"LOGNAME": getpass.getuser()}
    if config.cache and config.cache_dir:
        # A replacement head has a new default key, with which it could read no earlier entry.
        environment[KEY_VARIABLE] = os.fsdecode(load_signing_key())
    tracking_uri = urlsplit(os.environ.get(TRACKING_URI_VARIABLE, ""))
    is_server = tracking_uri.scheme in ("http", "https")
    if config.mlflow and is_server and tracking_uri.hostname not in _LOOPBACK_HOSTS:
        environment[TRACKING_URI_VARIABLE] = tracking_uri.geturl()
    return environment


def _list_config_files(config: Study) -> dict[str, Path]:
    """Return the local files of `config` by their path in the bundle.

    Each gets its own directory: a name determines the format and the label, and may not be unique.
    """
    local_files = (file for file in config.files if not is_remote(file))
    return {f"files/{index}/{file.name}": file for index, file in enumerate(local_files)}


def _list_registry_files(config: Study) -> Iterator[tuple[str, Path]]:
    """Yield the bundle path and the local path of each registry dataset with a local copy."""
    for source in config.datasets:
        if source.path is None and source.frame is None:
            entry = registry.get_entry(source.dataset_name)
            if entry.openml_id and (file := find_local_copy(entry, config.mirror)):
                yield f"{_MIRROR_DIRECTORY}/{file.name}", file


def _list_module_files(
    plugin_codes: list[UserCode], members: dict[str, Path]
) -> Iterator[tuple[str, bytes]]:
    """Yield the bundle path and the content of each local module that a plug-in imports.

    Modules go beside the plug-in's file if it has one, and otherwise on the import path.
    """
    directories = {file.absolute(): name.rpartition("/")[0] for name, file in members.items()}
    for code in plugin_codes:
        directory = directories[code.file] if code.file else _MODULES_DIRECTORY
        for name, content in code.get_local_files().items():
            yield f"{directory}/{name}", content
