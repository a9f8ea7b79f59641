import inspect
import re

import pytest

import distbench
from scripts import api_reference
from tests.test_public_names import RELEASED_IMPORT_PATHS

PUBLIC_FUNCTIONS = {
    f"{module_name}.{name}": value
    for module_name, objects in api_reference.load_public_objects().items()
    for name, value in objects.items()
    if inspect.isfunction(value)
}


def test_page_is_current():
    is_current = api_reference.PAGE.read_text() == api_reference.render_page()
    assert is_current, "docs/api.md is stale: run python scripts/api_reference.py"


def test_page_has_every_public_name_and_released_import_path():
    names = [*distbench.__all__, *(path.split(".")[-1] for path in RELEASED_IMPORT_PATHS.split())]
    page = api_reference.render_page()
    assert [name for name in names if f"\n### `{name}`\n" not in page] == []


def test_check_reports_a_stale_page_without_writing_it(tmp_path, monkeypatch):
    page = tmp_path / "api.md"
    page.write_text("stale")
    monkeypatch.setattr(api_reference, "PAGE", page)
    assert api_reference.main(["--check"]) == 1
    assert page.read_text() == "stale"
    assert api_reference.main([]) == 0
    assert api_reference.main(["--check"]) == 0


@pytest.mark.parametrize("path", PUBLIC_FUNCTIONS)
def test_docstring_documents_each_parameter_and_the_return_value(path):
    function = PUBLIC_FUNCTIONS[path]
    parameters_section, heading, _ = inspect.getdoc(function).partition("\nReturns\n-------\n")
    assert heading
    parameters_section = parameters_section.partition("Parameters\n----------\n")[2]
    headers = re.findall(r"^\S[^:\n]*", parameters_section, re.MULTILINE)
    documented = {name for header in headers for name in re.findall(r"\w+", header)}
    arguments = api_reference.find_definition(function).args
    declared = [*arguments.args, arguments.vararg, *arguments.kwonlyargs, arguments.kwarg]
    assert documented == {argument.arg for argument in declared if argument}
