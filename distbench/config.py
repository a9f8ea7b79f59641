"""Loads a run's config from YAML or a mapping, validates it and makes its paths absolute."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from distbench.core.errors import InputError, make_unknown_name_error
from distbench.core.settings import raise_if_uri, to_local_path, validate_settings
from distbench.core.storage import join_path
from distbench.core.yaml_loading import read_yaml
from distbench.studies.study import Study, discover_studies


def read_config(path: Path) -> dict[str, Any]:
    """Return the unvalidated mapping in the YAML file `path`."""
    keys = read_yaml(to_local_path(path, "The config path"), "config")
    if not isinstance(keys, dict):
        raise InputError(f"{path} is not a config: it must have keys such as `datasets:`.")
    return keys


def load_config(config_source: Mapping[str, Any] | str | Path, **overrides: Any) -> Study:
    """Return the validated config of `config_source`, a mapping or a YAML path, with `overrides`.

    Paths in a file are relative to that file, and all others to the working directory.
    """
    if isinstance(config_source, str | Path):
        return parse_config(read_config(Path(config_source)), overrides, Path(config_source).parent)
    return parse_config(config_source, overrides)


def parse_config(
    keys: Mapping[str, Any], overrides: Mapping[str, Any] | None = None, base_dir: Path = Path()
) -> Study:
    """Return the validated config of `keys` updated with `overrides`, or raise InputError.

    Paths in `keys` are relative to `base_dir`, and those in `overrides` to the working directory.
    """
    overrides = overrides or {}
    keys = {**keys, **overrides}
    study = str(keys.get("study", "rules"))
    studies = discover_studies()
    if study not in studies:
        raise make_unknown_name_error("study", study, studies)
    for other_study, study_type in studies.items():
        if (
            foreign_keys := keys.keys()
            & study_type.model_fields.keys() - studies[study].model_fields.keys()
        ):
            raise InputError(
                f"The key {min(foreign_keys)!r} belongs to the {other_study} study, not {study}."
            )
    config = validate_settings(studies[study], keys)
    if config.serial and config.address:
        raise InputError(
            "`serial` runs in this process and `address` on a cluster. Set only one.",
            config_keys=["serial", "address"],
        )

    for spec in config.learner_specs:
        raise_if_uri(spec.name, f"The file of learner {spec.label!r}")

    def get_base_directory(key: str) -> Path:
        return Path.cwd() if key in overrides else base_dir.absolute()

    absolute_paths: dict[str, Any] = {
        key: join_path(get_base_directory(key), path)
        for key in ("out", "cache_dir", "mirror")
        if (path := getattr(config, key)) is not None
    }
    absolute_paths["datasets"] = tuple(
        source.resolve_paths(get_base_directory("datasets")) for source in config.datasets
    )
    config = config.model_copy(update=absolute_paths)
    return config.map_learner_specs(lambda spec: spec.resolve_path(get_base_directory("learners")))
