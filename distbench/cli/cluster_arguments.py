"""The arguments of the `submit` and `jobs` commands."""

from argparse import ArgumentParser

from distbench.cli.shared_arguments import parse_path

_JOB_ACTIONS = {
    "list": "List the submitted studies.",
    "status": "Show a job's status and task counts.",
    "logs": "Follow a job's progress and warnings until it ends.",
    "stop": "Stop a job. Its finished tasks stay in the cache.",
    "fetch": "Wait for a job, then fetch its run directory.",
}


def add_submit_arguments(command: ArgumentParser) -> None:
    add = command.add_argument
    add("cluster", metavar="CLUSTER", help="a Ray cluster file, or http://HEAD:8265")
    add("config", type=parse_path, metavar="CONFIG.yaml")
    add("--detach", action="store_true", default=False, help="print the job id and return")
    add("--out", type=parse_path, metavar="DIR", help="the run directory: a local path or a URI")
    add("--run-name", metavar="TEXT", help="the run's name in MLflow and the report")
    add("--workers", type=int, metavar="N", help="maximum concurrent tasks (default: all slots)")
    add("--no-mlflow", dest="mlflow", action="store_false", help="do not log to MLflow")
    add("--mirror", type=parse_path, metavar="DIR", help="upload registry datasets from DIR")


def add_jobs_arguments(command: ArgumentParser) -> None:
    actions = command.add_subparsers(required=True, metavar="ACTION")
    for name, summary in _JOB_ACTIONS.items():
        parser = actions.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        parser.set_defaults(command=f"jobs:handle_{name}", parser=parser)
        add = parser.add_argument
        add("--address", required=True, metavar="URL", help="the Jobs API: http://HEAD:8265")
        if name != "list":
            add("job_id", metavar="JOB_ID")
        if name == "fetch":
            add("--out", type=parse_path, metavar="DIR", help="default: the job's URI, or runs/")
            add("--no-mlflow", dest="mlflow", action="store_false", help="do not log to MLflow")
