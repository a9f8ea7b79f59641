"""Parses the Markdown documentation, and runs its code blocks."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[1]
# One line, or a command with its here-document.
COMMAND_PATTERN = re.compile(r"[^\n]*<<'END'.*?\nEND\n|[^\n]+", re.DOTALL)


class CodeBlock(NamedTuple):
    language: str
    text: str


def parse_markdown(path):
    """Return the markdown-it tokens of the file at `path`."""
    return MarkdownIt().enable("table").parse(path.read_text(encoding="utf-8"))


def read_code_blocks(path):
    """Return the fenced and indented code blocks of the file at `path`, in order."""
    return [
        CodeBlock(token.info, token.content)
        for token in parse_markdown(path)
        if token.type in ("fence", "code_block")
    ]


def run_in_shell(command):
    """Run `command` in bash with this interpreter first on PATH, and return its stdout."""
    search_path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return subprocess.check_output(
        ["bash", "-ec", command], env=os.environ | {"PATH": search_path}, text=True, timeout=240
    )


def run_code_blocks(blocks, run_cli, run_flags=()):
    """Run each `sh` block, and compare each `text` block with the preceding block's output.

    `run_flags` are appended to each `distbench run`. distbench commands run in-process through
    `run_cli`, except for runs on Ray. Returns the output of each command, keyed by the command.
    """
    outputs = {}
    block_output = ""
    for block in blocks:
        if block.language == "text":
            assert_output_matches(block.text, block_output)
            continue
        assert block.language == "sh", f"Cannot run a block in language {block.language!r}."
        block_output = ""
        for command in COMMAND_PATTERN.findall(block.text.replace("\\\n", "")):
            outputs[command] = _run_command(command, run_cli, run_flags)
            block_output += outputs[command]
    return outputs


def _run_command(command, run_cli, run_flags):
    if command.startswith("distbench run "):
        command = " ".join([command, *run_flags])
        if "--serial" not in command:
            return run_in_shell(command)
    if command.startswith("distbench "):
        return run_cli(*shlex.split(command)[1:])
    return run_in_shell(command)


def assert_output_matches(documented_output, actual_output):
    """Assert that `actual_output` contains `documented_output`, ignoring spacing and wrapping.

    A line of `...` in `documented_output` matches any text.
    """
    remaining_output = _normalize_whitespace(actual_output)
    for excerpt in re.split(r"(?m)^\.\.\.$", documented_output):
        _, match, remaining_output = remaining_output.partition(_normalize_whitespace(excerpt))
        assert match, f"Documented output:\n{excerpt}\nActual output:\n{actual_output}"
        remaining_output = f" {remaining_output}"


def _normalize_whitespace(text):
    """Join the words of `text` by single spaces, with one at each end so only whole words match."""
    return f" {' '.join(text.split())} "
