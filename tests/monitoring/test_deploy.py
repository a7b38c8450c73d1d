"""The alert rules, Grafana's queries and the Compose file, as far as they can be checked with no Docker engine."""

import os
import subprocess
from pathlib import Path

import pytest
import typer.main
import yaml

from eddyrec.cli import app
from eddyrec.config import read_settings
from eddyrec.local.tools import KAFKA_VERSION
from eddyrec.roles import Role
from tests.monitoring.support import ALERTS, ROOT, alerts, grafana_queries, program, promtool

SECRETS = {name: f"{name.lower()}-for-the-tests" for name in ("ADMIN_KEY", "METRICS_KEY", "GRAFANA_PASSWORD")}


def compose(folder, secrets):
    """In an empty folder, so that no .env is read."""
    command = [
        program("docker-compose"),
        "--file",
        ROOT / "docker-compose.yml",
        "--project-directory",
        folder,
        "--profile",
        "gpu",
    ]
    return subprocess.run(
        [*command, "config"], cwd=folder, env={"PATH": os.environ["PATH"]} | secrets, capture_output=True, text=True
    )


@pytest.fixture(scope="module")
def services(tmp_path_factory):
    done = compose(tmp_path_factory.mktemp("compose"), SECRETS)
    assert done.returncode == 0, done.stderr
    return yaml.safe_load(done.stdout)["services"]


def test_every_alert_fires_for_its_fault_and_has_advice():
    cases = Path(__file__).with_name("alerts_test.yml")
    promtool("check", "rules", ALERTS)
    promtool("check", "config", "--syntax-only", ALERTS.with_name("prometheus.yml"))
    promtool("test", "rules", cases)
    tests = yaml.safe_load(cases.read_text())["tests"]
    assert {case["alertname"] for own in tests for case in own["alert_rule_test"] if case["exp_alerts"]} == set(
        alerts()
    )
    assert all(f"`{name}`" in (ROOT / "docs/monitoring.md").read_text() for name in alerts())


def test_grafanas_queries_parse(tmp_path):
    queries = [query.replace("$__rate_interval", "1m") for query in grafana_queries()]
    rules = [{"record": f"query{n}", "expr": query} for n, query in enumerate(queries)]
    (file := tmp_path / "rules.yml").write_text(yaml.safe_dump({"groups": [{"name": "grafana", "rules": rules}]}))
    assert f"{len(queries)} rules found" in promtool("check", "rules", file)


@pytest.mark.parametrize("name", SECRETS)
def test_compose_has_no_default_for_a_secret(name, tmp_path):
    done = compose(tmp_path, SECRETS | {name: ""})
    assert done.returncode
    assert f"Put {name} in .env" in done.stderr


def test_every_service_is_checked_pinned_not_root_and_on_loopback(services):
    assert services["kafka"]["image"].endswith(f":{KAFKA_VERSION}")
    assert "\nUSER 10001\n" in (ROOT / "Dockerfile").read_text()
    for name, service in services.items():
        assert service["healthcheck"]["test"], name
        assert all("127.0.0.1" in str(port) for port in service.get("ports", ())), name
        if "build" not in service:
            assert service["user"] not in ("root", "0"), name
            assert service["image"].rpartition(".")[2].isdigit(), name


def test_eddyrec_takes_the_commands_and_settings_of_its_services(services, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    commands, roles = typer.main.get_command(app).commands, set()
    for service in (own for own in services.values() if "build" in own):
        with monkeypatch.context() as patch:
            for name, value in service["environment"].items():
                patch.setenv(name, value)
            settings = read_settings()
        name, *options = service["command"]
        given = commands[name].make_context(name, list(options)).params
        if name == "serve":
            assert (given["host"], settings.http.write_keys) == ("0.0.0.0", ())
            assert settings.http.read_keys == (services["prometheus"]["environment"]["METRICS_KEY"],)
            assert settings.http.admin_keys == (SECRETS["ADMIN_KEY"],)
        else:
            assert service["healthcheck"]["test"] == ["CMD", "eddyrec", "health", *options]
            roles |= set(commands["health"].make_context("health", list(options)).params["role"])
        assert f"://{settings.kafka}," in services["kafka"]["environment"]["KAFKA_ADVERTISED_LISTENERS"]
    assert roles == set(Role)
