"""Files of items and users."""

import json
from decimal import Decimal
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from eddyrec.cli import app
from eddyrec.errors import InputError
from tests.inputs.importer import read_refused, workbook
from tests.support import tribe_items, tribes

ITEMS = [{"item": "007", "price": 1234.5, "code": "01"}, {"item": "NA", "price": 4.99}, {"item": "7", "price": 2000}]
LISTED = [own | {"tags": ["a b", "c"]} for own in ITEMS[:2]] + ITEMS[2:]


@pytest.mark.parametrize(
    "content",
    [
        "item,price,code\n007,1234.5,01\nNA,4.99,\n7,2000,\n",
        'ID,Price,CODE\n007,"$1,234.50",01\nNA,$4.99,\n7,"$2,000",\n',
        "SKU;Price;code\n7;2.000;\n007;1.234,5;01\nNA;4,99 €;\n",
        workbook(items=[["item", "price", "code"], ["007", 1234.5, "01"], ["NA", "4,99"], [7, 2000]]),
    ],
    ids=["plain", "dollars", "commas", "xlsx"],
)
def test_numbers_become_numbers_and_codes_stay_text(read, small_chunks, content):
    assert sorted(read(content, "--items")[0], key=str) == sorted(ITEMS, key=str)


@pytest.mark.parametrize(
    "content",
    [
        "\n".join(map(json.dumps, LISTED)),
        pd.DataFrame(LISTED).astype({"price": np.float32}).to_parquet(),
        pd.DataFrame(LISTED)
        .assign(price=[Decimal(str(own["price"])) for own in LISTED])
        .set_index("item")
        .to_parquet(),
    ],
    ids=["jsonl", "float32", "decimal"],
)
def test_lists_and_numbers_survive(read, small_chunks, content):
    assert read(content, "--items") == (LISTED, {})


def test_thousands_and_decimals_are_never_guessed(read):
    for cell, comma, point in (("1,234", 1.234, 1234), ("1.234", 1234, 1.234)):
        content = f"item;weight\na;5\nb;{cell}\n"
        with pytest.raises(InputError, match=f"row 3: cannot tell whether the weight '{cell}'.*--decimal-comma"):
            read(content, "--items")
        assert read(content, "--items", "--decimal-comma")[0][1]["weight"] == comma
        assert read(content, "--items", "--decimal-point")[0][1]["weight"] == point
    assert read("item;title\na;Jaws\nb;10,000\nc;Up\n", "--items")[0][1]["title"] == "10,000"


def test_other_spellings_of_numbers_and_a_row_of_totals(read, small_chunks):
    cells = {"(3.5)": -3.5, "3.5-": -3.5, "\u22123.5": -3.5, "\uff14.5": 4.5, "4.5E-01": 0.45, "1 200": 1200}
    cells |= {
        "n/a": None,
        "NaN": None,
        "#N/A": None,
        "ask": "ask",
        "1E5": "1E5",
        "1234567890123456": "1234567890123456",
    }
    content = "item,price\n" + "".join(f"{n},{cell}\n" for n, cell in enumerate(cells)) + "Total,7\n\n\n"
    rows, reasons = read(content, "--items")
    assert [row.get("price") for row in rows] == list(cells.values())
    assert reasons == {14: "item marks a row of totals: 'Total'"}


def test_the_last_row_of_an_item_wins(read, small_chunks):
    assert read("item,Farbe\na,red\nb,blue\n,pink\na,green\nb,\n", "--items", "--map", "colour=Farbe") == (
        [{"item": "a", "colour": "green"}, {"item": "b", "colour": "blue"}],
        {4: "item is missing"},
    )
    assert read.result.stdout == "Published 2 items.\n"


def test_reserved_columns_pass_and_all_their_rows_count(read):
    content = "item,HIDDEN,Expires,Deleted,Merge,note\na,1,1893456000,0,yes,x\na,,,1,,\n"
    assert read(content, "--items", "--keep", "", "--map", "deleted=deleted", "--map", "merge=merge")[0] == [
        {"item": "a", "hidden": "1", "expires": 1893456000, "deleted": "0", "merge": "yes"},
        {"item": "a", "deleted": "1"},
    ]
    rows = [{"item": "a", "merge": True, "price": None}, {"item": "a", "merge": True, "size": "L"}]
    assert read("\n".join(map(json.dumps, rows)), "--items", "--map", "merge=merge")[0] == rows
    options = ("--users", "--map", "visitor=visitor", "--map", "erased=erased")
    assert read("UserId;Visitor;ERASED;Age\n007;12;0;24\n", *options)[0] == [
        {"user": "007", "visitor": "12", "erased": "0", "age": 24}
    ]


@pytest.mark.parametrize(
    ("field", "name"), [("item", "deleted"), ("item", "merge"), ("user", "visitor"), ("user", "erased")]
)
def test_a_column_only_deletes_joins_or_erases_on_request(read, field, name):
    kind, column = f"--{field}s", name.title()
    content = f"id,{column},Other\na,yes,no\n"
    for own, options in ((content, ()), (content, ("--keep", name)), (json.dumps({"id": "a", column: True}), ())):
        with pytest.raises(InputError, match=f"--map {name}={column}.*--drop {column}"):
            read(own, kind, *options)
    assert not read.calls
    assert read(content, kind, "--drop", name)[0] == [{field: "a", "other": "no"}]
    assert read(content, kind, "--map", f"was={name}")[0] == [{field: "a", "other": "no", "was": "yes"}]
    assert read(content, kind, "--map", f"{name}={name}")[0] == [{field: "a", name: "yes", "other": "no"}]
    assert read(content, kind, "--map", f"{name}=Other")[0] == [{field: "a", name: "no"}]
    assert read(f"user,item,ts,{name}\nu,i,5,yes\n")[0] == [
        {"user": "u", "item": "i", "ts": 5, "context": {name: "yes"}}
    ]


@pytest.mark.parametrize("date", ["2030-01-31", "31.01.2030", "1/31/2030", "31 Jan 2030", "20300131", "1896048000"])
def test_an_expiry_is_read_like_any_other_date(read, date):
    rows, reasons = read(f"item,expires\na,{date}\nb,\nc,soon\n", "--items")
    assert rows == [{"item": "a", "expires": 1896048000}, {"item": "b"}]
    assert list(reasons) == [4]
    assert "'soon'" in reasons[4]


def test_a_shelf_life_is_no_expiry(read):
    assert read("item,expires\na,30\nb,0\n", "--items") == (
        [{"item": "b", "expires": 0}],
        {2: "expires is a small number, not a time: '30'"},
    )


@pytest.mark.parametrize(("date", "message"), [("01/02/2030", "month in the expires"), ("47514", "day numbers")])
def test_an_unclear_expiry_is_not_guessed(read, date, message):
    with pytest.raises(InputError, match=message):
        read(f"item,expires\na,{date}\n", "--items")


def test_inner_objects_become_attributes_of_their_own(read):
    row = {"item": "a", "size": {"width": 2}, "offers": [{"shop": "x"}]}
    expected = [{"item": "a", "size.width": 2, "offers": [{"shop": "x"}]}]
    for content in (json.dumps(row), pd.DataFrame([row]).to_parquet()):
        assert read(content, "--items") == (expected, {})


FILM = {"item": "1", "title": "Été, Un (1995)", "genres": "Action|Western"}
PERSON = {"user": "1", "age": 25, "gender": "F", "zip": "02138"}


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("u.item", f"1|Été, Un (1995)|01-Jan-1995||url|0|1{'|0' * 16}|1\n", FILM | {"released": "01-Jan-1995"}),
        ("movies.dat", "1::Été, Un (1995)::Action|Western\n", FILM),
        ("movies.csv", 'movieId,title,genres\n1,"Été, Un (1995)",Action|Western\n', FILM),
        ("u.user", "1|25|F|writer|02138\n", PERSON | {"occupation": "writer"}),
        ("users.dat", "1::F::25::10::02138\n", PERSON | {"occupation": 10}),
    ],
)
def test_movielens_as_published(read, name, content, expected):
    encoded = content.encode("utf-8" if name == "movies.csv" else "latin-1")
    assert read(encoded, "--items" if "item" in expected else "--users", name=name) == ([expected], {})


def test_evaluate_replays_the_valid_rows_of_all_chunks(tmp_path, monkeypatch):
    log, items, refused = (tmp_path / name for name in ("log.jsonl.gz", "items.csv", "refused.csv"))
    events = tribes(users=20).sample(frac=1, random_state=0).rename(columns={"item": "Ware"})
    events.assign(user=events["user"].mask(np.arange(len(events)) == 100)).to_json(log, orient="records", lines=True)
    tribe_items().rename(columns={"item": "Ware"}).assign(hidden=1, deleted=1).to_csv(items, index=False)
    monkeypatch.setattr("eddyrec.evaluation.command.replay", replay := Mock(side_effect=InputError))
    monkeypatch.setattr("eddyrec.inputs.files.chunks.CHUNK_ROWS", 70)
    arguments = ["evaluate", log, "--items", items, "--map", "item=Ware", "--refused", refused]
    CliRunner().invoke(app, list(map(str, arguments)))
    found, catalogue, *_ = replay.call_args.args
    kept = events.drop(index=events.index[100])
    assert (found.user_ids.tolist(), found.item_ids.tolist()) == (kept["user"].tolist(), kept["Ware"].tolist())
    assert found.rows["ts"].tolist() == (kept["ts"] * 1000).tolist()
    assert len(set(map(id, found.user_ids))) == 20
    assert catalogue.closes == [0] * len(tribe_items())
    assert all(catalogue.traits)
    assert [(own["line"], own["reason"]) for own in read_refused(refused)] == [("101", "user is missing")]
