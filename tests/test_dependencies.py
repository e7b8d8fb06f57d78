import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

PROJECT = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
ALLOWED = {requirement.name: requirement.specifier for requirement in map(Requirement, PROJECT["dependencies"])}


@pytest.mark.parametrize(
    ("library", "version"),
    [("timm", "1.0.30"), ("torch", "2.7.1"), ("ray", "2.62.0")],
    ids=["wrong TinyViT predictions", "no workers_per_member", "untested private API"],
)
def test_a_version_that_is_not_known_to_work_cannot_be_installed(library, version):
    assert version not in ALLOWED[library]
