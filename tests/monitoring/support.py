"""The files in deploy/, and the programs that check them."""

import json
import shutil
import subprocess
from pathlib import Path

import yaml

ROOT = Path(__file__).parents[2]
ALERTS = ROOT / "deploy/prometheus/alerts.yml"


def program(name):
    found = shutil.which(name)
    assert found, f"The tests need {name} on PATH. On Debian, .ci/run installs it."
    return found


def promtool(*arguments, text=None):
    done = subprocess.run([program("promtool"), *arguments], input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def alerts():
    return {
        rule["alert"]: rule["expr"] for group in yaml.safe_load(ALERTS.read_text())["groups"] for rule in group["rules"]
    }


def grafana_queries():
    panels = json.loads((ROOT / "deploy/grafana/dashboards/eddyrec.json").read_text())["panels"]
    return [target["expr"] for panel in panels for target in panel["targets"]]
