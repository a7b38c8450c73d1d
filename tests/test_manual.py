"""The manual's commands and readers, run as they are written against `eddyrec up`."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from eddyrec import Client
from eddyrec.local import tools
from tests.support import eventually, items_of, tribe_items, tribes
from tests.test_up import up

ROOT = Path(__file__).parents[1]
SETTING_UP = ("make ", "pip ", "export ")
ENDLESS = ("eddyrec up", "eddyrec worker", "eddyrec serve")


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)


def shell(line, folder):
    """What a line prints, with the system in `folder` at the addresses that the manual assumes."""
    found = json.loads((folder / ".eddyrec/endpoints.json").read_text())
    programs = [Path(sys.executable).parent, tools.program("redis-server").parent, os.environ["PATH"]]
    environment = {"NODE_PATH": "/usr/share/nodejs", **os.environ, "PATH": os.pathsep.join(map(str, programs))}
    if not line.startswith("eddyrec"):  # which finds the system through its folder
        environment |= {"EDDYREC_KAFKA": found["kafka"], "EDDYREC_REDIS": found["redis"]}
    line = line.replace("localhost:8420", found["http"])
    return subprocess.check_output(["bash", "-o", "pipefail", "-c", line], cwd=folder, env=environment, text=True)


def run_page(page, folder):
    """What each command prints. Of those that never end, only the options are checked."""
    lines = [line for block in blocks(page, "sh") for line in block.replace("|\n", "|").splitlines()]
    lines = [line.partition(" #")[0].strip() for line in lines if not line.startswith(SETTING_UP)]
    return [shell(line + " --help" * line.startswith(ENDLESS), folder) for line in lines]


def orders(path):
    """A file in the layout of the shop's guide. Customers buy within one of four ranges of products."""
    codes = {"a0": "85123A", "b0": "22423", "b1": "22699", "c0": "POST"}
    log = tribes(users=120).replace({"item": codes})
    customers = 17850 + log["user"].str[1:].astype(int)
    table = {
        "InvoiceNo": customers + 500_000,
        "StockCode": log["item"],
        "Description": "THING " + log["item"],
        "Quantity": [-1 if n % 50 == 0 else 6 for n in range(len(log))],
        "InvoiceDate": pd.to_datetime(log["ts"], unit="s").dt.strftime("%m/%d/%Y %H:%M"),
        "UnitPrice": 2.55,
        "CustomerID": customers.astype(str).mask(log.index % 41 == 0, ""),
        "Country": log["region"].map({"d": "France"}).fillna("United Kingdom"),
    }
    pd.DataFrame(table).to_csv(path, index=False)


def test_the_shops_guide(tmp_path):
    orders(tmp_path / "orders.csv.xz")
    with up(tmp_path / ".eddyrec"):
        printed = run_page("docs/shop.md", tmp_path)
    *lists, sent = (json.loads(own) for own in printed if own.startswith("{"))
    ranges = [{own["item"][0].translate(str.maketrans("82", "ab")) for own in found["items"]} for found in lists]
    assert (ranges, sent) == ([{"a"}, {"d"}, {"a"}, {"b"}], {"accepted": 1})


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Holds a running system that has learned events.csv, in which user 42 is of tribe `c`."""
    folder = tmp_path_factory.mktemp("manual")
    log = tribes(users=100).assign(user=lambda own: own["user"].str[1:])
    log.to_csv(folder / "events.csv", index=False)
    tribe_items().to_csv(folder / "items.csv", index=False)
    with up(folder / ".eddyrec"):
        shell("eddyrec import events.csv --wait", folder)
        yield folder


@pytest.fixture
def client(folder):
    with Client(folder / ".eddyrec") as client:
        yield client


def listed(table):
    return "".join(re.findall(r"^ *\d+ +([a-d])\d+ ", table, re.MULTILINE))


def test_the_readme(folder):
    evaluated, _, imported, table, served = run_page("README.md", folder)
    assert "most popular" in evaluated
    assert imported == "Published 1,200 events.\n"
    assert listed(table)[:5] == "".join(own["item"][0] for own in json.loads(served)["items"][:5]) == "ccccc"


def test_the_guide(folder):
    _, items, events, _, table, status, *_ = run_page("docs/guide.md", folder)
    assert (items, events) == ("Published 120 items.\n", "Published 1,200 events.\n")
    assert listed(table).count("c") >= 5
    assert "events_applied" in status
    assert "most popular" in (folder / "report.html").read_text("utf-8")


def test_the_contract(folder, client):
    assert shutil.which("kcat"), "Install kcat."
    shell('echo nonsense | kcat -P -b "$EDDYREC_KAFKA" -t eddyrec.events', folder)
    for block, topic in zip(blocks("docs/contract.md", "json"), ("items", "users"), strict=False):
        (folder / "records").write_text(block.replace("u1", "u2"))  # as they end with an erasure
        shell(f'kcat -P -b "$EDDYREC_KAFKA" -t eddyrec.{topic} -l records', folder)
    eventually(client.dead_letters)
    _, dead, _ = run_page("docs/contract.md", folder)
    assert re.fullmatch(r"reason=not JSON.*  nonsense\n", dead)
    assert client.wait().events_rejected == 1
    assert client.item("i9")["title"] == "Green tea"
    stored = json.loads(shell(blocks("docs/contract.md", "sh")[-1], folder))
    assert stored.keys() <= json.loads(blocks("docs/contract.md", "json")[-1]).keys()
    assert stored["items"]
    assert "i9" not in stored["items"]


@pytest.mark.parametrize(("language", "program"), [("js", "node"), ("php", "php")])
def test_a_reader_falls_back_on_trending_and_drops_hidden_items(folder, client, language, program):
    assert shutil.which(program), f"Install {program} and its Redis client."
    (folder / f"reader.{language}").write_text(*blocks("docs/contract.md", language))

    def read(user, k):
        return json.loads(shell(f"{program} reader.{language} {user} {k}", folder))

    # Lists are refreshed in the background, so two reads in a row may differ.
    eventually(lambda: read(7, 10) == items_of(client.recommend(7)) != items_of(client.trending()))
    eventually(lambda: read("nobody", 10) == items_of(client.trending()))
    hidden = {read(7, 1)[0], read("nobody", 1)[0]}
    for item in hidden:
        client.hide_item(item)
    own, long, trending = read(7, 10), read(7, 40), read("nobody", 10)
    assert [len(set(found)) for found in (own, long, trending)] == [10, 40, 10]
    assert hidden.isdisjoint(own + long + trending)
    assert {item[0] for item in long[:5]} == {"d"}


def test_the_page_on_files(folder):
    log = tribes(users=4).drop(columns="region")
    log.assign(rating=4).to_csv(folder / "ratings.csv.gz", index=False)
    tribe_items().to_csv(folder / "movies.csv", index=False)
    pd.DataFrame({"customer": ["u0"], "age": [34]}).to_excel(folder / "customers.xlsx", index=False)
    (folder / "log.tsv").write_text("Buyer\tsku\tOrdered on\nann\ttea\t01/02/2024\n")
    (folder / "visits.csv").write_text("id_student,id_site,date\n1,2,-10\n1,3,4\n")
    orders(folder / "online-retail.csv.xz")
    printed = "".join(run_page("docs/files.md", folder))
    counts = ["48 events", "120 items", "1 users", "1 events", "2 events", "1,376 events", "120 items", "120 users"]
    assert re.findall(r"Published (.*)\.", printed) == counts
