import json
import platform

import numpy as np

from distbench.engine import environment


def test_versions_and_hardware_are_correct_and_json_serializable():
    versions, hardware = environment.get_software_versions(), environment.describe_hardware()
    assert versions["numpy"] == np.__version__
    assert versions["python"] == platform.python_version()
    assert hardware["cores"] >= 1
    assert json.loads(json.dumps([versions, hardware])) == [versions, hardware]


def test_code_digest_depends_on_source_but_not_location(tmp_path, monkeypatch):
    def hash_package(directory, source):
        module = tmp_path / directory / "engine" / "environment.py"
        module.parent.mkdir(parents=True)
        module.write_text(source)
        monkeypatch.setattr(environment, "__file__", str(module))
        return environment.compute_code_digest.__wrapped__()

    assert hash_package("a", "x = 1") == hash_package("b", "x = 1") != hash_package("c", "x = 2")
