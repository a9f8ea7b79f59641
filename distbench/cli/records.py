"""The `report`, `log` and `ui` commands, which read finished runs."""

from argparse import Namespace
from contextlib import suppress

from distbench.tracking.run_directory import RunFolder


def handle_report(arguments: Namespace) -> None:
    """Write the report of one run, or the comparison of several, and print its path."""
    from distbench.cli.terminal import make_console, print_text
    from distbench.report.generation import make_report
    from distbench.report.page import PAPER_DIRECTORY
    from distbench.report.terminal import print_comparison
    from distbench.tracking.mlflow.download import resolve_run_uri

    run_directories = [RunFolder(resolve_run_uri(path)) for path in arguments.runs]
    paper = "paper" in arguments
    page = make_report(
        run_directories, getattr(arguments, "out", None), paper, "force" in arguments
    )
    if len(run_directories) > 1:
        print_comparison(run_directories, make_console())
    if paper:
        paper_directory = page.with_name(PAPER_DIRECTORY)
        print_text(f"Tables and figures are in {paper_directory}; preview.tex shows the tables.")
    print_text(str(page))


def handle_log(arguments: Namespace) -> None:
    """Log a finished run to MLflow, and print its MLflow run id."""
    from distbench.tracking.mlflow.tracker import Tracker

    run_directory = RunFolder(arguments.run)
    with Tracker(run_directory.manifest()["study"], "mlflow_rows" in arguments) as tracker:
        from distbench.report.view import load_view

        runs = load_view(run_directory).build_mlflow_runs()
        run_id = tracker.log_runs(run_directory.local_path, runs, use_timeout=False)
        print(f"MLflow run {run_id}")


def handle_ui(arguments: Namespace) -> None:
    """Print links to MLflow's comparison views, and serve a local store until interrupted."""
    from distbench.tracking.mlflow.ui import iter_links, serve_ui

    with suppress(KeyboardInterrupt), serve_ui(arguments.port) as (address, server):
        links = dict(iter_links(address))
        for title, link in links.items():
            print(f"{title}\n  {link}")
        if server:
            table_link = next(iter(links.values()), address)
            print(f"MLflow is at {table_link}\nCtrl-C stops it.", flush=True)
            server.wait()
