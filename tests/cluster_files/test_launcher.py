"""The two `ray up` files, as the launcher sees them once its defaults are filled in."""

import gzip
import json
import shlex
import tomllib
from importlib.resources import files

import botocore.session
import jsonschema
import pytest
from botocore.validate import validate_parameters
from ray.autoscaler._private.util import prepare_config, validate_config

from tests.cluster_files.reading import ROOT, load, parse_ray_start


@pytest.fixture(params=["aws.yaml", "gcp.yaml"])
def config(request):
    return prepare_config(load(request.param))


def node_configs(name):
    types = load(name)["available_node_types"]
    return types["head"]["node_config"], types["gpu_worker"]["node_config"]


def ray_start(config, role):
    """The variables that a node's `ray start` is given, and its options."""
    words = shlex.split(config[f"{role}_start_ray_commands"][-1].split(";")[-1])
    at = words.index("ray")
    assert words[at + 1] == "start"
    return dict(word.split("=", 1) for word in words[:at]), parse_ray_start(words[at + 2 :])


def test_ray_accepts_the_file_and_refuses_a_misspelt_key(config):
    validate_config(config)
    with pytest.raises(jsonschema.ValidationError, match="idle_minutes"):
        validate_config(config | {"idle_minutes": 5})


def test_the_head_trains_nothing(config):
    assert config["available_node_types"][config["head_node_type"]]["resources"] == {"CPU": 0}
    assert ray_start(config, "head")[1]["num_cpus"] == 0


def test_workers_start_from_zero_and_are_terminated_when_idle(config):
    worker = config["available_node_types"]["gpu_worker"]
    assert worker["min_workers"] == 0 < worker["max_workers"] <= config["max_workers"]
    assert 0 < config["idle_timeout_minutes"] <= 10
    assert config["provider"]["cache_stopped_nodes"] is False


def test_the_head_tells_jobs_what_the_workers_are(config):
    variables, _ = ray_start(config, "head")
    told = {"CPU": int(variables["RAYTRAIN_WORKER_CPUS"]), "GPU": int(variables["RAYTRAIN_WORKER_GPUS"])}
    workers = [kind for name, kind in config["available_node_types"].items() if name != config["head_node_type"]]
    assert [worker["resources"] for worker in workers] == [told]
    assert variables["MLFLOW_TRACKING_URI"].startswith("http://")


def test_the_job_server_needs_a_token_and_a_tunnel(config):
    assert config["auth_mode"] == "token"
    assert config["provider"]["use_internal_ips"] is True
    assert ray_start(config, "head")[1]["dashboard_host"] == "127.0.0.1"


@pytest.mark.parametrize("role", ["head", "worker"])
def test_no_node_sends_statistics(config, role):
    variables, _ = ray_start(config, role)
    assert (variables["RAY_USAGE_STATS_ENABLED"], variables["MLFLOW_DISABLE_TELEMETRY"]) == ("0", "true")


def test_nodes_install_through_the_script_and_workers_copy_the_heads_versions(config):
    (script,) = (remote for remote, local in config["file_mounts"].items() if local == "cluster/install.sh")
    (versions,) = config["cluster_synced_files"]
    install, freeze = config["head_setup_commands"]  # one of the launcher's default commands would be a third
    assert install.startswith(f"bash {script}")
    assert freeze.endswith(f"pip freeze --exclude raytrain > {versions}")
    assert config["worker_setup_commands"] == [f"bash {script} --constraint {versions}"]


def test_nodes_get_what_building_the_package_needs_and_no_more(config):
    readme = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["readme"]
    needed = ["pyproject.toml", readme, "raytrain", "cluster/pins.txt", "cluster/install.sh"]
    assert config["file_mounts"] == {f"~/raytrain-source/{name}": name for name in needed}
    assert all((ROOT / name).exists() for name in needed)


def unknown_choices(value, shape):
    """botocore's validator checks names and types, but not enumerations."""
    if isinstance(value, dict):
        return [found for key, item in value.items() for found in unknown_choices(item, shape.members[key])]
    if isinstance(value, list):
        return [found for item in value for found in unknown_choices(item, shape.member)]
    return [value] if getattr(shape, "enum", None) and value not in shape.enum else []


def test_aws_nodes_are_valid_run_instances_requests():
    shape = botocore.session.Session().get_service_model("ec2").operation_model("RunInstances").input_shape
    for node in node_configs("aws.yaml"):
        validate_parameters(node | {"MinCount": 1, "MaxCount": 1}, shape)
        assert unknown_choices(node, shape) == []
    assert unknown_choices({"InstanceMarketOptions": {"MarketType": "cheap"}}, shape) == ["cheap"]


def test_aws_instance_types_have_the_hardware_declared():
    catalogue = json.loads(gzip.decompress((files("moto") / "ec2/resources/instance_types.json.gz").read_bytes()))
    head, worker = (catalogue[node["InstanceType"]] for node in node_configs("aws.yaml"))
    (card,) = worker["GpuInfo"]["Gpus"]
    variables, _ = ray_start(load("aws.yaml"), "head")
    assert "GpuInfo" not in head
    assert int(variables["RAYTRAIN_WORKER_CPUS"]) == worker["VCpuInfo"]["DefaultVCpus"]
    assert int(variables["RAYTRAIN_WORKER_GPUS"]) == card["Count"]
    assert int(variables["RAYTRAIN_GPU_MEMORY_GB"]) == card["MemoryInfo"]["SizeInMiB"] // 1024


def test_aws_nodes_have_a_role_and_no_public_address_or_default_security_group():
    for node in node_configs("aws.yaml"):
        (interface,) = node["NetworkInterfaces"]
        assert interface["AssociatePublicIpAddress"] is False
        assert interface["Groups"]
        assert node["IamInstanceProfile"]["Name"]
        assert node["MetadataOptions"]["HttpTokens"] == "required"
        assert all(disk["Ebs"]["Encrypted"] for disk in node["BlockDeviceMappings"])


def test_aws_workers_are_spot_instances_and_the_head_is_not():
    head, worker = node_configs("aws.yaml")
    assert "InstanceMarketOptions" not in head
    assert worker["InstanceMarketOptions"]["MarketType"] == "spot"


def as_json_schema(schema, schemas):
    """Google's discovery format, closed to unknown keys."""
    if "$ref" in schema:
        return as_json_schema(schemas[schema["$ref"]], schemas)
    result = {key: schema[key] for key in ("type", "enum") if key in schema}
    if "items" in schema:
        result["items"] = as_json_schema(schema["items"], schemas)
    if "properties" in schema:
        result["properties"] = {name: as_json_schema(item, schemas) for name, item in schema["properties"].items()}
        result["additionalProperties"] = False
    return result


def test_gcp_nodes_are_valid_compute_engine_instances():
    document = files("googleapiclient") / "discovery_cache/documents/compute.v1.json"
    schemas = json.loads(document.read_bytes())["schemas"]
    validator = jsonschema.Draft202012Validator(as_json_schema(schemas["Instance"], schemas))
    for node in node_configs("gcp.yaml"):
        validator.validate(node)
    assert not validator.is_valid({"scheduling": {"provisioningModel": "CHEAP"}})
    assert not validator.is_valid({"disks": [{"autodelete": True}]})


def test_gcp_workers_are_what_the_head_declares():
    """No package lists Google's machine types. This one has 8 CPUs and an L4, as on AWS, whose list is checked."""
    assert node_configs("gcp.yaml")[1]["machineType"] == "g2-standard-8"
    assert ray_start(load("gcp.yaml"), "head")[0] == ray_start(load("aws.yaml"), "head")[0]


def test_gcp_nodes_have_no_external_address():
    for node in node_configs("gcp.yaml"):
        assert [set(interface) for interface in node["networkInterfaces"]] == [{"subnetwork"}]


def test_gcp_workers_are_spot_machines_that_can_reach_storage():
    head, worker = node_configs("gcp.yaml")
    assert "scheduling" not in head
    assert worker["scheduling"]["provisioningModel"] == "SPOT"
    assert worker["scheduling"]["instanceTerminationAction"] == "DELETE"
    assert worker["serviceAccounts"][0]["scopes"] == ["https://www.googleapis.com/auth/cloud-platform"]
