"""The commands for lists, items and users."""

import json

import pytest
from typer.testing import CliRunner

from eddyrec.cli import app
from tests.support import mostly


@pytest.fixture
def run(system):
    names = {
        f"EDDYREC_{name.upper()}": str(getattr(system.settings, name))
        for name in ("kafka", "redis", "prefix", "shards")
    }

    def run(line):
        return CliRunner().invoke(app, line, env=names, catch_exceptions=False).stdout

    return run


def test_every_kind_of_list(run):
    def kinds(line):
        return "".join(own["item"][0] for own in json.loads(run(f"{line} --json"))["items"])

    assert kinds("recommend u0 -k 4 --filter kind=a --filter kind=b --cap kind=2") == "aabb"
    assert mostly(kinds("recommend --context region=d")) == "d"
    assert mostly(kinds("recommend --with b1 --with b2")) == "b"
    assert kinds("recommend --similar-to c1 -k 2") == "cc"
    assert kinds("recommend u3 --among a1 --among d1") == "da"
    assert kinds("predict u3 a1 d1") == "ad"
    assert "falling back on trending" in run("recommend stranger")


def test_an_item_and_a_user_from_start_to_end(run):
    for line in ("set vase colour=red tags=a|b", "set vase tags=", "hide vase", "expire vase 2030-01-01"):
        run(f"items {line}")
    assert json.loads(run("items show vase")) == {
        "item": "vase",
        "colour": "red",
        "hidden": True,
        "expires": 1893456000,
    }
    run("items delete vase")
    run("send guest a1 type=impression list=mine")
    run("send guest a1 type=purchase list=mine")
    run("users join guest member")
    run("users set member age=40")
    found = json.loads(run("users export member"))
    assert (found["recent"][0]["type"], found["attributes"]) == ("purchase", {"age": "40"})
    assert "100.00%" in run("click-through")
    run("users erase member")
    assert json.loads(run("users export member"))["events"] == 0
