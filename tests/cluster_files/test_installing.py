import re
import shlex
import shutil
import tomllib

import pytest
from docker.utils.build import exclude_paths
from packaging.requirements import Requirement

from tests.cluster_files.reading import CLUSTER, ROOT, make_files, package_files, pins

DOCKERFILES = ["Dockerfile", "mlflow/Dockerfile"]


def instructions(dockerfile, name):
    return re.findall(rf"^{name} (.*)", (CLUSTER / dockerfile).read_text(), re.MULTILINE)


def build_context(root):
    lines = (root / ".dockerignore").read_text().splitlines()
    return exclude_paths(str(root), [line for line in lines if not line.startswith("#")], "cluster/Dockerfile")


def test_the_pins_satisfy_the_packages_own_requirements():
    dependencies = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    allowed = {requirement.name: requirement.specifier for requirement in map(Requirement, dependencies)}
    assert set(pins()) & set(allowed) == {"ray", "torch", "torchvision", "timm", "mlflow"}
    assert all(version in allowed[name] for name, version in pins().items() if name in allowed)


@pytest.mark.parametrize("name", ["install.sh", *DOCKERFILES])
def test_every_install_is_pinned_and_none_asks_an_index_for_raytrain(name):
    lines = [line for line in (CLUSTER / name).read_text().splitlines() if not line.startswith("#")]
    installs = [shlex.split(match[1]) for line in lines if (match := re.search(r'pip"? install (.*)', line))]
    assert installs
    for words in installs:
        assert any(word.endswith("pins.txt") for word in words)
        assert not any(word.startswith("raytrain") or "==" in word for word in words)


@pytest.mark.parametrize("dockerfile", DOCKERFILES)
def test_images_run_as_a_numbered_user_who_is_not_root(dockerfile):
    """Kubernetes cannot check `runAsNonRoot` against a name."""
    assert int(instructions(dockerfile, "USER")[-1]) > 0


def test_a_build_gets_all_that_it_copies_and_no_data_or_secret(tmp_path):
    wanted = package_files() | {"pyproject.toml", "README.md", "cluster/pins.txt", "experiments/oct_quick.yaml"}
    unwanted = ["scans/1.jpeg", "runs/a/splits.csv", ".venv/bin/python", "cluster/mlflow/.env", "experiments/ids.csv"]
    make_files(tmp_path, [*wanted, *unwanted, "raytrain/cli/__pycache__/commands.pyc"])
    shutil.copy(ROOT / ".dockerignore", tmp_path)
    context = {name.replace("\\", "/") for name in build_context(tmp_path)}
    assert {name for name in context if (tmp_path / name).is_file()} - {".dockerignore"} == wanted
    sources = {word for name in DOCKERFILES for line in instructions(name, "COPY") for word in line.split()[:-1]}
    assert all((ROOT / source).exists() for source in sources)
    assert all(any(name == source or name.startswith(f"{source}/") for name in wanted) for source in sources)


def test_the_manual_explains_every_placeholder():
    def placeholders(*paths):
        return {name for path in paths for name in re.findall(r"REPLACE_ME_[A-Z_]+", path.read_text())}

    assert placeholders(*CLUSTER.glob("*.yaml")) == placeholders(ROOT / "docs/launching.md") != set()
