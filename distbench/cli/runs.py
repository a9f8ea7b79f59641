"""The `run`, `reproduce` and `clear-cache` commands."""

from argparse import Namespace
from pathlib import Path

from distbench.cli.flags import get_provided_flags
from distbench.config import parse_config, read_config
from distbench.core.errors import InputError
from distbench.core.storage import is_remote
from distbench.data import registry
from distbench.data.source import Source
from distbench.engine.ray.job_context import has_temporary_working_directory
from distbench.studies.study import ExecutionSettings, Study

_NON_CONFIG_ARGUMENTS = {"command", "parser", "config", "smoke", "full", "dry_run"}
_SMOKE_DEFAULTS = {"seeds": [0]}


def handle_run(arguments: Namespace) -> int:
    """Run a study, or list its tasks for --dry-run. Return the exit code."""
    config = _build_config(arguments)
    from distbench.cli.terminal import TerminalListener
    from distbench.workflow.run import create_engine, run_study

    terminal = TerminalListener()
    if "dry_run" in arguments:
        from distbench.workflow.planning import make_plan

        with create_engine(config) as engine:
            plan = make_plan(config, terminal.on_dataset_loaded)
            terminal.print_task_preview(
                (name, *task)
                for name, graph in plan.iter_graphs()
                for task in engine.preview([graph])
            )
        return 0
    if has_temporary_working_directory() and _is_in_working_directory(config.out):
        terminal.on_warning(
            "The run directory is in this Ray job's working directory, which Ray deletes. "
            "Set --out to a URI or an absolute path."
        )
    return terminal.print_run_summary(run_study(config, terminal))


def handle_reproduce(arguments: Namespace) -> int:
    """Repeat a run from its manifest. Return 1 if the results differ, or else 0."""
    from distbench.cli.terminal import TerminalListener
    from distbench.workflow import reproduce

    terminal = TerminalListener()
    execution = get_provided_flags(arguments, ExecutionSettings.model_fields)
    result = reproduce.reproduce(arguments.manifest, arguments.data, terminal, **execution)
    verdict = "NOT reproduced" if result.differences else "Reproduced: tables and models are equal"
    for line in (*result.changes, *result.differences):
        print(line)
    print(f"{verdict}. The rerun is in {result.run_directory.path}.")
    return int(bool(result.differences))


def handle_clear_cache(arguments: Namespace) -> None:
    """Delete the entries of the task cache."""
    from distbench.engine.cache import store
    from distbench.workflow.run import CACHE_DIRECTORY

    directory = getattr(arguments, "cache_dir", CACHE_DIRECTORY)
    print(f"Cleared {directory}: {store.clear_cache_directory(directory):,} entries.")


def _is_in_working_directory(out: Path | None) -> bool:
    return out is None or (not is_remote(out) and out.is_relative_to(Path.cwd()))


def _build_config(arguments: Namespace) -> Study:
    """Return the validated config from the config file, if any, and the flags in `arguments`."""
    keys = read_config(arguments.config) if arguments.config else {}
    dataset_flags = get_provided_flags(arguments, Source.model_fields)
    flags = get_provided_flags(
        arguments, vars(arguments).keys() - _NON_CONFIG_ARGUMENTS - dataset_flags.keys()
    )
    if "smoke" in arguments:
        keys, flags["datasets"] = _SMOKE_DEFAULTS | keys, registry.SMOKE_DATASETS
    if "full" in arguments:
        flags["datasets"] = registry.PUBLIC_DATASETS
    if "datasets" not in keys | flags:
        raise InputError(
            "No dataset is set. Pass --datasets FILE --target COLUMN, --smoke or a config."
        )
    base_dir = arguments.config.parent if arguments.config else Path()
    config = parse_config(keys, flags, base_dir)
    if not dataset_flags:
        return config
    # Registry datasets define their own columns, so dataset flags apply only to files, if any.
    target_sources = [source for source in config.datasets if source.path] or config.datasets
    datasets = (
        source.apply_overrides(dataset_flags).resolve_paths(Path.cwd())
        if source in target_sources
        else source
        for source in config.datasets
    )
    return config.model_copy(update={"datasets": tuple(datasets)})
