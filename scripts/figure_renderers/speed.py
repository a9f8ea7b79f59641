"""Renders the timings in docs/results/speed.json as Markdown."""

import json
from itertools import chain, zip_longest
from statistics import median
from typing import Any

from figure_renderers.markdown import RESULTS, format_duration, format_table

# Per job: its description, and the peer that it is compared with.
SPEED_COMPARISONS = {
    "whitebox_40k": ("Whitebox study, 40,000 rows", "CompileML"),
    "whitebox_400k": ("Whitebox study, 400,000 rows", "CompileML"),
    "rules": ("Rules study, 7 learners on 15 folds", "A loop over the libraries"),
    "score_batch": ("`score_batch`, 200,000 rows", "CompileML"),
    "decide": ("`decide`, one row", "CompileML"),
    "decide_reasons": ("`decide` with reasons", "CompileML"),
    "rerun": ("Cached rerun", "The first run"),
}


def load_speed_results() -> dict[str, Any]:
    return json.loads((RESULTS / "speed.json").read_text())


def load_speed_comparisons() -> dict[str, dict[str, list[float]]]:
    jobs = load_speed_results()["jobs"]
    return {name: (jobs | jobs["scoring"])[name] for name in SPEED_COMPARISONS}


def compute_speedup(timings: dict[str, list[float]]) -> float:
    """Return the median, over the repeats, of the peer's time divided by distbench's."""
    return median(
        peer / distbench_seconds
        for distbench_seconds, peer in zip(timings["ours"], timings["peer"], strict=True)
    )


def render_speed_headline() -> str:
    times = {
        name: f"**{compute_speedup(timings):.1f}×**"
        for name, timings in load_speed_comparisons().items()
    }
    return (
        "Side by side on 2 cores, start-up included: the rules study is {rules} as fast as a loop "
        "over the same libraries; the whitebox study {whitebox_40k} as fast as CompileML at 40,000 "
        "rows and {whitebox_400k} at 400,000. "
        "Within one process, batch scoring is {score_batch} as fast as CompileML's."
    ).format(**times)


def render_speed_table() -> str:
    rows = []
    for name, timings in load_speed_comparisons().items():
        times = (format_duration(median(timings[side])) for side in ("peer", "ours"))
        rows.append((*SPEED_COMPARISONS[name], *times, f"**{compute_speedup(timings):.1f}×**"))
    return format_table(["Job", "Peer", "Peer's time", "distbench", "Speedup"], rows)


def render_machine_table() -> str:
    """Return a table with one row per hardware and software combination, listing its jobs."""
    libraries = ("python", "ray", "mlflow", "lightgbm", "scikit-learn", "compileml", "iguanas")
    settings: dict[tuple[str, str], list[str]] = {}
    for name, job in load_speed_results()["jobs"].items():
        hardware = "{processor}, {cores} cores, {memory_gb:.0f} GB".format(**job["hardware"])
        software = ", ".join(f"{library} {job['versions'][library]}" for library in libraries)
        settings.setdefault((hardware, software), []).append(f"`{name}`")
    rows = [(", ".join(names), *setting) for setting, names in settings.items()]
    return format_table(["Jobs", "Machine", "Software"], rows)


def render_frontier_speed() -> str:
    timings = load_speed_results()["jobs"]["frontier"]
    sizes = " and ".join(
        f"{format_duration(seconds)} at {int(row_count):,} rows"
        for row_count, seconds in timings["by_rows"].items()
    )
    return (
        f"On a fold of mammography, `frontier` takes {format_duration(median(timings['ours']))} "
        f"and Iguanas {format_duration(median(timings['peer']))}. On the reference data, "
        f"`frontier` takes {sizes}."
    )


def render_card_speed() -> str:
    jobs = load_speed_results()["jobs"]
    small, large = (1 / compute_speedup(jobs[job]) for job in ("cards_40k", "cards_400k"))
    return (
        f"With cards, the whitebox study takes {small:.2f} times as long as with trees at 40,000 "
        f"rows, and {large:.2f} times at 400,000."
    )


def render_growth_table() -> str:
    rows = []
    for study in ("whitebox", "rules"):
        for size in load_speed_results()["jobs"][f"growth_{study}"]["sizes"]:
            rows.append(
                (
                    study,
                    f"{size['rows']:,} × {size['columns']}",
                    format_duration(median(size["seconds"])),
                    f"{median(size['busy']):.0%}",
                    f"{size['table_mb']:,.0f}",
                    f"{median(size['peak_mb']):,.0f}",
                )
            )
    headings = ["Study", "Rows × columns", "Time", "CPU utilisation", "Data, MB", "Peak memory, MB"]
    return format_table(headings, rows)


def render_command_table() -> str:
    """Return the time of each command at the largest size that was measured."""
    rows = []
    for name, step in load_speed_results()["jobs"]["commands"]["steps"].items():
        row_count = f"{step['rows'][-1]:,}" if step["rows"][-1] else ""
        python_time = format_duration(step["python"][-1]) if step.get("python") else ""
        rows.append((name, row_count, format_duration(step["command"][-1]), python_time))
    return format_table(["Command", "Rows", "Command line", "Python"], rows)


def render_function_table() -> str:
    job, rows = load_speed_results()["jobs"]["functions"], []
    for name, sides in job["seconds"].items():
        pairs = zip_longest(sides["ours"], sides.get("peer", ()))
        values = (
            (format_duration(distbench_seconds), f"{peer / distbench_seconds:.1f}×" if peer else "")
            for distbench_seconds, peer in pairs
        )
        rows.append((name, *chain.from_iterable(values)))
    headings = ((f"{size:,} rows", "Speedup") for size in job["rows"])
    return format_table(["Function", *chain.from_iterable(headings)], rows)


def render_scale_summary() -> str:
    result = load_speed_results()["jobs"]["scale"]
    return (
        f"The driver spent {result['driver_cpu_ms_per_task']} ms of CPU per task, "
        f"{result['cpu_ratio']} times plain Ray's {result['ray_cpu_ms_per_task']} ms. Without "
        f"batching it spent {result['unbatched_cpu_ms_per_task']} ms. {result['tasks']:,} "
        f"unbatched tasks of {result['seconds']:g} s kept {result['slots']:,} simulated slots "
        f"{result['busy_pct']}% busy, and the driver grew by {result['driver_growth_mb']} MB in "
        "the second half of that run."
    )
