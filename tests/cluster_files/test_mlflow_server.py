import json
import re
from importlib.resources import files

import jsonschema
import pytest
from mlflow.cli import server
from mlflow.server.security_utils import is_allowed_host_header, should_block_cors_request
from sqlalchemy import make_url

from tests.cluster_files.reading import load

COMPOSE = load("mlflow/compose.yaml")
MLFLOW, POSTGRES = COMPOSE["services"]["mlflow"], COMPOSE["services"]["postgres"]


def interpolate(text, **variables):
    """Compose's ${NAME:-default} and ${NAME:?message}."""

    def value(match):
        name, kind, default = match.groups()
        return variables[name] if kind == "?" else variables.get(name, default)

    return re.sub(r"\$\{(\w+):([-?])(.*?)\}", value, text)


def server_options(**variables):
    """What `mlflow server` would make of the command. Nothing is started."""
    words = [interpolate(word, MLFLOW_BUCKET_URI="s3://bucket/mlflow", **variables) for word in MLFLOW["command"]]
    assert words[:2] == ["mlflow", "server"]
    return server.make_context("server", words[2:]).params


def test_the_file_follows_the_compose_specification():
    schema = json.loads((files("check_jsonschema") / "builtin_schemas/vendor/compose-spec.json").read_bytes())
    validator = jsonschema.validators.validator_for(schema)(schema)
    validator.validate(COMPOSE)
    assert not validator.is_valid({"services": {"mlflow": MLFLOW | {"port": 5000}}})


def test_runs_go_to_postgres_and_files_through_the_server_to_the_bucket():
    options = server_options()
    url, database = make_url(options["backend_store_uri"]), POSTGRES["environment"]
    assert (url.get_backend_name(), url.host) == ("postgresql", "postgres")
    assert (url.username, url.database) == (database["POSTGRES_USER"], database["POSTGRES_DB"])
    assert options["serve_artifacts"] is True
    assert options["artifacts_destination"] == "s3://bucket/mlflow"
    assert options["default_artifact_root"] is None  # clients would need the bucket's credentials


def test_the_password_has_no_default_and_is_not_on_the_command_line():
    for password in (MLFLOW["environment"]["PGPASSWORD"], POSTGRES["environment"]["POSTGRES_PASSWORD"]):
        assert interpolate(password, POSTGRES_PASSWORD="chosen") == "chosen"
        with pytest.raises(KeyError):
            interpolate(password)
    assert make_url(server_options()["backend_store_uri"]).password is None


def test_only_loopback_is_published_unless_an_address_is_given():
    assert [interpolate(port) for port in MLFLOW["ports"]] == ["127.0.0.1:5000:5000"]
    assert "ports" not in POSTGRES
    assert all(COMPOSE["networks"][name]["internal"] for name in POSTGRES["networks"])


def test_the_server_answers_to_its_published_address_and_not_to_other_names():
    options = server_options(MLFLOW_ADDRESS="10.0.0.7")
    published = interpolate(MLFLOW["ports"][0], MLFLOW_ADDRESS="10.0.0.7")
    assert published == f"10.0.0.7:5000:{options['port']}"
    hosts, origins = options["allowed_hosts"].split(","), options["cors_allowed_origins"].split(",")
    assert all(is_allowed_host_header(hosts, host) for host in ("10.0.0.7:5000", "localhost:5000", "mlflow:5000"))
    assert not is_allowed_host_header(hosts, "example.com:5000")
    assert not should_block_cors_request("http://10.0.0.7:5000", "POST", origins)
    assert should_block_cors_request("http://example.com", "POST", origins)
