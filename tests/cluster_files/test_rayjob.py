"""KubeRay's own fields, the pods, and the part that Ray reads, each against its schema or its parser."""

import re
import shlex

import kubernetes_validate
import pytest
import typer.main
import yaml
from jsonschema import Draft202012Validator
from ray.autoscaler._private.kuberay.autoscaling_config import _derive_autoscaling_config_from_ray_cr

from raytrain.cli.commands import app
from tests.cluster_files.rayjob_schema import RAY_JOB
from tests.cluster_files.reading import CLUSTER, ROOT, load, parse_ray_start, pins

JOB = load("rayjob.yaml")["spec"]
SPEC = JOB["rayClusterSpec"]
HEAD = SPEC["headGroupSpec"]
(WORKERS,) = SPEC["workerGroupSpecs"]


@pytest.fixture
def node_types():
    """As Ray's autoscaler reads them, which validates them too."""
    resource = {"metadata": {"name": "raytrain", "namespace": "default"}, "spec": SPEC}
    return _derive_autoscaling_config_from_ray_cr(resource)["available_node_types"]


def faults(job):
    return [error.validator for error in Draft202012Validator(RAY_JOB).iter_errors(job)]


def test_the_file_is_a_valid_rayjob():
    Draft202012Validator.check_schema(RAY_JOB)
    assert faults(load("rayjob.yaml")) == []


@pytest.mark.parametrize(
    ("right", "wrong", "fault"),
    [
        ("shutdownAfterJobFinishes:", "shutdownAfterJobFinished:", "additionalProperties"),
        ("authOptions:", "authOption:", "additionalProperties"),
        ("mode: token", "type: token", "additionalProperties"),
        ("idleTimeoutSeconds:", "idleTimeoutMinutes:", "additionalProperties"),
        ("serviceType:", "servicetype:", "additionalProperties"),
        (" replicas:", " replica:", "additionalProperties"),
        ("annotations:", "annotation:", "additionalProperties"),
        ("ttlSecondsAfterFinished: 300", "ttlSecondsAfterFinished: 5m", "type"),
        ("enableInTreeAutoscaling: true", 'enableInTreeAutoscaling: "true"', "type"),
        ('num-cpus: "0"', "num-cpus: 0", "type"),
        ("maxReplicas: 8", 'maxReplicas: "8"', "type"),
        ("apiVersion: ray.io/v1", "apiVersion: ray.io/v2", "enum"),
        ("mode: token", "mode: Token", "enum"),
        ("version: v2", "version: v3", "enum"),
        ("- groupName: gpu", "-", "required"),
    ],
)
def test_a_mistake_in_the_file_is_refused(right, wrong, fault):
    assert faults(yaml.safe_load((CLUSTER / "rayjob.yaml").read_text().replace(right, wrong))) == [fault]


@pytest.mark.parametrize("group", [HEAD, WORKERS], ids=["head", "worker"])
def test_pods_are_valid_and_unprivileged(group):
    pod = {"apiVersion": "v1", "kind": "Pod"} | group["template"]
    kubernetes_validate.validate(pod, "1.33", strict=True)
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(pod | {"spec": pod["spec"] | {"nodeSelectors": {}}}, "1.33", strict=True)
    assert pod["spec"]["securityContext"]["runAsNonRoot"] is True
    assert "hostNetwork" not in pod["spec"]


def test_workers_start_from_zero_and_the_head_trains_nothing(node_types):
    assert SPEC["enableInTreeAutoscaling"] is True
    assert WORKERS["replicas"] == node_types["gpu"]["min_workers"] == 0 < node_types["gpu"]["max_workers"]
    assert node_types["headgroup"]["resources"]["CPU"] == 0
    assert "GPU" not in node_types["headgroup"]["resources"]


def test_the_head_tells_the_job_what_the_workers_are(node_types):
    variables = {item["name"]: item["value"] for item in HEAD["template"]["spec"]["containers"][0]["env"]}
    assert int(variables["RAYTRAIN_WORKER_CPUS"]) == node_types["gpu"]["resources"]["CPU"]
    assert int(variables["RAYTRAIN_WORKER_GPUS"]) == node_types["gpu"]["resources"]["GPU"]
    assert float(variables["RAYTRAIN_GPU_MEMORY_GB"]) > 0
    assert variables["MLFLOW_TRACKING_URI"].startswith("http://")


def test_the_cluster_is_private_needs_a_token_and_ends_with_the_job():
    assert SPEC["authOptions"] == {"mode": "token"}
    assert HEAD["serviceType"] == "ClusterIP"
    assert not HEAD.get("enableIngress")
    assert JOB["shutdownAfterJobFinishes"] is True


def test_the_head_starts_the_pinned_ray_without_statistics():
    options = [
        f"--{name}" if value == "true" else f"--{name}={value}" for name, value in HEAD["rayStartParams"].items()
    ]
    assert parse_ray_start(options)["disable_usage_stats"] is True
    assert SPEC["rayVersion"] == pins()["ray"]


def test_the_entrypoint_is_a_raytrain_command_whose_settings_are_in_the_image():
    *python, verb = shlex.split(JOB["entrypoint"])[:4]
    assert python == ["python", "-m", "raytrain"]
    command = typer.main.get_command(app).commands[verb]
    given = command.make_context(verb, shlex.split(JOB["entrypoint"])[4:]).params
    assert given["out"]
    folder = re.search(r"^WORKDIR (\S+)", (CLUSTER / "Dockerfile").read_text(), re.MULTILINE)[1]
    assert (ROOT / given["config"].removeprefix(f"{folder}/")).is_file()
