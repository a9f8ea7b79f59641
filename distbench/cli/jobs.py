"""The `submit` and `jobs` commands."""

from argparse import Namespace
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from distbench.cli.flags import get_provided_flags
from distbench.cli.terminal import TerminalListener, print_text, show_table
from distbench.config import parse_config, read_config
from distbench.core.errors import InputError
from distbench.core.storage import is_remote, to_path
from distbench.studies.study import ExecutionSettings
from distbench.workflow import submit
from distbench.workflow.remote import jobs

if TYPE_CHECKING:
    from distbench.engine.ray.job_client import JobClient, JobRecord

_INTERRUPT_EXIT_CODE = 130


def handle_submit(arguments: Namespace) -> int:
    """Run a study on a cluster and fetch its run directory, or only start it for --detach."""
    keys = get_provided_flags(arguments, ExecutionSettings.model_fields)
    config = parse_config(read_config(arguments.config), keys, arguments.config.parent)
    terminal = TerminalListener()
    if not is_remote(arguments.cluster):
        if arguments.detach:
            raise InputError(
                "--detach needs the address of a Ray Jobs API, such as http://HEAD:8265. "
                "A run over ssh ends with its connection."
            )
        cluster_file = to_path(arguments.cluster).expanduser()
        return terminal.print_run_summary(submit.submit_study(cluster_file, config, terminal))
    client = jobs.connect_to_jobs_api(arguments.cluster)
    job_id = submit.submit_job(client, config, terminal)
    if arguments.detach:
        terminal.on_note(f"Submitted. For the results: {_format_command('fetch', client, job_id)}")
        print(job_id)
        return 0
    terminal.on_note(f"Submitted the job {job_id}.")
    with _detach_on_interrupt(client, job_id, terminal):
        run_directory = submit.fetch_job(client, job_id, config.out, config.mlflow, terminal)
        return terminal.print_run_summary(run_directory)
    return _INTERRUPT_EXIT_CODE


def handle_list(arguments: Namespace) -> None:
    """Print the jobs that `submit` started on the cluster."""
    rows = [
        (
            job.id,
            job.status,
            _format_start_time(job),
            job.metadata["user"],
            job.metadata["run_name"],
        )
        for job in jobs.list_study_jobs(jobs.connect_to_jobs_api(arguments.address))
    ]
    show_table(("job", "status", "started", "user", "run name"), rows)


def handle_status(arguments: Namespace) -> None:
    """Print a job's status, its task counts, and its error or the URI of its run, if any."""
    client = jobs.connect_to_jobs_api(arguments.address)
    job = jobs.get_study_job(client, arguments.job_id)
    print_text(f"{job.id}: {job.status}, started {_format_start_time(job)}")
    counts: Counter[str] = Counter()
    result = ""
    for event in jobs.read_job_events(client, job.id):
        match event:
            case ["task", _, status, cached]:
                counts["cached" if cached else status] += 1
            case ["failed" | "bad input", message]:
                result = message
            case ["ready", {"uri": uri}]:
                result = f"The run is in {uri}."
    details = ", ".join(f"{count} {state}" for state, count in sorted(counts.items()))
    progress = f"{counts.total()} of {job.metadata['task_count']} tasks"
    print_text(f"{progress}: {details}" if details else progress)
    if result:
        print_text(result)


def handle_logs(arguments: Namespace) -> int:
    """Print a job's progress and warnings from its start until it ends."""
    client, terminal = jobs.connect_to_jobs_api(arguments.address), TerminalListener()
    with _detach_on_interrupt(client, arguments.job_id, terminal):
        submit.follow_job(client, arguments.job_id, terminal)
        return 0
    return _INTERRUPT_EXIT_CODE


def handle_stop(arguments: Namespace) -> None:
    """Stop a job and print its final status."""
    job = jobs.stop_job(jobs.connect_to_jobs_api(arguments.address), arguments.job_id)
    print_text(f"{job.id}: {job.status}")


def handle_fetch(arguments: Namespace) -> int:
    """Wait for a job, fetch its run directory and print its summary. Return the exit code."""
    client, terminal = jobs.connect_to_jobs_api(arguments.address), TerminalListener()
    with _detach_on_interrupt(client, arguments.job_id, terminal):
        run_directory = submit.fetch_job(
            client, arguments.job_id, arguments.out, arguments.mlflow, terminal
        )
        return terminal.print_run_summary(run_directory)
    return _INTERRUPT_EXIT_CODE


@contextmanager
def _detach_on_interrupt(
    client: JobClient, job_id: str, terminal: TerminalListener
) -> Iterator[None]:
    """Suppress KeyboardInterrupt, and print the commands that fetch and stop the job."""
    try:
        yield
    except KeyboardInterrupt:
        terminal.on_note(
            f"Detached; the job is not stopped.\n  {_format_command('fetch', client, job_id)}"
            f"\n  {_format_command('stop', client, job_id)}"
        )


def _format_command(action: str, client: JobClient, job_id: str) -> str:
    return f"distbench jobs {action} --address {client.address} {job_id}"


def _format_start_time(job: JobRecord) -> str:
    return f"{job.start_time.astimezone():%Y-%m-%d %H:%M}"
