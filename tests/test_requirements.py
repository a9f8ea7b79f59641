import pytest

from tests.requirements import require_module, require_program


@pytest.mark.parametrize("require", [require_module, require_program])
@pytest.mark.parametrize(("ci", "expected"), [("true", pytest.fail), ("", pytest.skip)])
def test_missing_requirement_fails_in_ci_and_skips_elsewhere(monkeypatch, require, ci, expected):
    monkeypatch.setenv("CI", ci)
    with pytest.raises((pytest.fail.Exception, pytest.skip.Exception)) as raised:
        require("distbench_absent_requirement")
    assert raised.type is expected.Exception
