"""Files of events, in each format."""

import bz2
import gzip
import io
import json
import lzma
from datetime import date, datetime, time
from zipfile import ZipFile

import numpy as np
import pandas as pd
import pyarrow
import pytest
from pyarrow.parquet import write_table

from eddyrec import Settings
from eddyrec.errors import InputError
from tests.inputs.importer import read_refused, workbook

CLEAN = "user,item,rating,ts,device\n007,NA,4.5,2024-01-31 10:00:00,phone\n7,b,,2024-02-01 00:00:00,\n"
EXPECTED = [
    {"user": "007", "item": "NA", "rating": 4.5, "ts": 1706695200, "context": {"device": "phone"}},
    {"user": "7", "item": "b", "ts": 1706745600},
]
SHEET = [
    ["user", "item", "rating", "ts", "device"],
    ["007", "NA", 4.5, datetime(2024, 1, 31, 10), "phone"],
    [7, "b", None, date(2024, 2, 1)],
]
FRAME = pd.DataFrame({"user": ["7", "007"], "item": ["b", "NA"], "rating": [None, 4.5], "device": [None, "phone"]})
FORMATS = {
    "log.csv": CLEAN.encode(),
    "log.jsonl": "\n".join(map(json.dumps, EXPECTED[::-1])).encode(),
    "log.parquet": FRAME.assign(ts=pd.to_datetime(["2024-02-01 00:00", "2024-01-31 10:00"])).to_parquet(),
    "log.xlsx": workbook(notes=[["Made by the shop"]], log=[["Export"], [], *SHEET]),
}
SALES = """InvoiceNo,StockCode,Description,Quantity,InvoiceDate,UnitPrice,CustomerID,Country
1,85A,Red mug,6,2011-01-02 08:00:00,2.55,17,France
1,22,Tray,1,2011-01-02 08:00:00,3,17,France
C2,22,Tray,-1,2011-01-03 08:00:00,3,17,France
3,85A,Large red mug,2,2011-01-04 08:00:00,2.95,,Spain
4,85A,damaged,-9,2011-01-05 08:00:00,0,,Spain
"""


def dated(first, second):
    return CLEAN.replace("2024-01-31 10:00:00", first).replace("2024-02-01 00:00:00", second)


def log_of(*times):
    return "user,item,ts\n" + "".join(f"u,{n},{ts}\n" for n, ts in enumerate(times))


def zipped(*members):
    with ZipFile(file := io.BytesIO(), "w") as archive:
        for name, content in members:
            archive.writestr(name, content)
    return file.getvalue()


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";").replace("4.5", "4,5"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace("b,,", "b,NaN,"),
        CLEAN.replace("b,,", "b,#N/A,"),
        CLEAN.replace(",", " , ").replace("phone", '"phone" '),
        CLEAN.replace("user,item,rating,ts,device", "User ID,movieId,RATING,Timestamp,Device"),
        CLEAN.replace("user,item", "CustomerID,sku"),
        "Export of 2 February\n\n" + CLEAN,
        CLEAN.replace("\n", "\n\n,,,,\n"),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("\n", ",\n").replace(",\n", "\n", 1),
        CLEAN + CLEAN.splitlines()[0],
        CLEAN.replace("ts", "date,time").replace(" ", ","),
        dated("31/01/2024 10:00", "01/02/2024 00:00"),
        dated("Wed 31/01/2024 10:00", "Thu 01/02/2024 00:00"),
        dated("1/31/2024 10:00 AM", "2/1/2024 12:00 AM"),
        dated("31.01.24 10:00", "01.02.24 00:00"),
        dated("31 Jan 2024 10:00", "1 February 2024"),
        dated("2024/01/31 10:00", "2024/02/01 00:00"),
        dated("31/01/2024 10:00", "2024/02/01 12:00 AM"),
        dated("2024-01-31T11:00:00+01:00", "2024-02-01"),
        dated("2024-01-31 12:00 GMT+2", "2024-02-01 00:00 UTC"),
        dated("20240131100000", "20240201"),
        dated("1706695200", "1706745600000"),
    ],
)
def test_a_file_as_people_save_it(read, content):
    assert read(content) == (EXPECTED, {})


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_under_every_compression(read, name):
    content = FORMATS[name]
    packed = {
        "": content,
        ".gz": gzip.compress(content),
        ".bz2": bz2.compress(content),
        ".XZ": lzma.compress(content),
        ".zst": pyarrow.compress(content, "zstd", asbytes=True),
        ".zip": zipped((f"export/{name}", content), ("__MACOSX/._log", "")),
    }
    for ending, own in packed.items():
        assert read(own, name=name + ending) == (EXPECTED, {})
    for ending, own in list(packed.items())[1:]:
        with pytest.raises(InputError, match="Cannot read"):
            read(own[:-30], name=name + ending)


def test_columns_are_mapped_kept_and_dropped(read):
    content = CLEAN.replace("user,", "Wer,").replace("device", "device,user,Time").replace("phone", "phone,x,late")
    assert read(content, "--map", "user=wer", "--keep", "Device")[0] == EXPECTED
    assert read(content, "--map", "user=Wer", "--drop", "user", "--drop", "time")[0] == EXPECTED
    assert read(content, "--map", "user=Wer", "--keep", "time")[0][0]["context"] == {"time": "late"}
    assert "context" not in read(CLEAN, "--keep", "")[0][0]
    assert read("visitorid,event,itemid,List ID,time\n1,view,2,L9,5\n1,,3,,6\n", "--type", "cart")[0] == [
        {"user": "1", "item": "2", "type": "view", "ts": 5, "list": "L9"},
        {"user": "1", "item": "3", "type": "cart", "ts": 6},
    ]
    read.settings = Settings(fields={"user": "who"})
    assert read(CLEAN.replace("user", "who"))[0] == EXPECTED


def test_a_list_of_sales_gives_purchases_a_catalogue_and_customers(read):
    purchase = {"user": "17", "type": "purchase", "ts": 1293955200, "session": "1", "context": {"country": "France"}}
    returned = "quantity is not positive, as in a return"
    assert read(SALES, status=0) == (
        [purchase | {"item": "85A"}, purchase | {"item": "22"}],
        {4: f"{returned}: '-1'", 5: "user is missing, as in a guest's order", 6: f"{returned}: '-9'"},
    )
    assert f"row 4: {returned}: '-1' (and 1 more like it)" in read.result.stderr
    assert read(SALES, "--items")[0] == [
        {"item": "85A", "description": "Large red mug", "unitprice": 2.95},
        {"item": "22", "description": "Tray", "unitprice": 3},
    ]
    assert read(SALES, "--users", status=0)[0] == [{"user": "17", "country": "France"}]


def test_a_list_of_sales_fails_if_a_row_is_faulty_or_none_is_left(read):
    rows, reasons = read(SALES + "5,,Tray,1,2011-01-06 08:00:00,3,17,France\n", status=1)
    assert (len(rows), reasons[7]) == (2, "item is missing")
    assert read(SALES.replace(",17,", ",,"), status=1)[0] == []


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("u.data", "01\t2\t4\t881250949\n"),
        ("ratings.dat", "01::2::4::881250949\n"),
        ("ratings.csv", "userId,movieId,rating,timestamp\n01,2,4.0,881250949\n"),
    ],
)
def test_movielens_ratings(read, name, content):
    assert read(content, name=name) == ([{"user": "01", "item": "2", "rating": 4, "ts": 881250949}], {})
    with pytest.raises(InputError, match="it is empty"):
        read("", name=name)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8"])
def test_an_encoding_can_be_named(read, encoding):
    assert read(CLEAN.replace("NA", "é€").encode(encoding), "--encoding", encoding)[0][0]["item"] == "é€"


def test_ids_keep_their_digits_or_are_refused(read):
    big, lost = 2**62 + 1, "user has lost digits in a spreadsheet"
    frame = pd.DataFrame({"user": pd.array([big, None], "Int64"), "item": b"i", "ts": 5})
    assert read(frame.to_parquet()) == ([{"user": str(big), "item": "i", "ts": 5}], {2: "user is missing"})
    users = [big, 10**30 + 1, '"007"', "null", 7.0, "[1]", "1.5e+30"]
    rows, reasons = read("".join(f'{{"user": {user}, "item": "NA"}}\n' for user in users))
    assert [row["user"] for row in rows] == [str(big), str(10**30 + 1), "007", "7"]
    assert reasons == {4: "user is missing", 6: "user is not an id: [1]", 7: f"{lost}: '1.5e+30'"}
    cells = [["user", "item"], [7, 1], [str(big), 1], [123456789012345, 1], [1.5e20, 1], ["#N/A", 1]]
    rows, reasons = read(workbook([("A2", "000")], log=cells))
    assert [row["user"] for row in rows] == ["007", str(big), "123456789012345"]
    assert reasons == {5: f"{lost}: '1.5e+20'", 6: "user is missing"}


def test_keys_that_appear_late_in_json_lines_count(read, small_chunks):
    lines = ["oops", "", "[1]", '{"item": 1}', '{"user": {"id": 1}, "item": 2, "ts": 5, "context": {"type": "x"}}']
    rows, reasons = read("\n".join(lines), name="log.ndjson")
    assert rows == [{"user": "1", "item": "2", "ts": 5, "context": {"type": "x"}}]
    assert {line: reason.partition(":")[0] for line, reason in reasons.items()} == {
        1: "not JSON",
        3: "wrong type",
        4: "user is missing",
    }


@pytest.mark.parametrize("kind", [pyarrow.map_("string", "string"), pyarrow.struct([("device", "string")])], ids=str)
def test_context_may_be_nested_in_parquet(read, kind):
    table = pyarrow.table(pd.DataFrame(EXPECTED).drop(columns="context"))
    write_table(table.append_column("context", pyarrow.array([{"device": "phone"}, None], kind)), file := io.BytesIO())
    assert read(file.getvalue()) == (EXPECTED, {})


def test_a_file_with_no_valid_row_does_not_count_as_imported(read):
    assert read("user,item\n,a\n") == ([], {2: "user is missing"})
    assert not read.calls


def test_sheets_are_chosen_and_are_files_of_their_own(read):
    apart = [["user", "item", "date", "time"], ["u", "i", datetime(2024, 1, 31), time(10)]]
    book = workbook(first=SHEET, second=apart)
    with pytest.raises(InputError, match=r"first, second.*--sheet"):
        read(book)
    assert read(book, "--sheet", "first")[0] == EXPECTED
    assert read(book, "--sheet", "second")[0] == [{"user": "u", "item": "i", "ts": 1706695200}]
    assert read.calls[0].identity[0] != read.calls[1].identity[0]


def test_the_order_and_the_numbering_do_not_depend_on_the_chunks(read, monkeypatch):
    rng = np.random.default_rng(0)
    times = [ts or "" for ts in (rng.integers(0, 20, 300) * 100_000_000 // 2).tolist()]
    content = log_of(*times) + ",refused,5\n"
    whole = read(content)[0]
    monkeypatch.setattr("eddyrec.inputs.files.chunks.CHUNK_ROWS", 37)
    expected = sorted(range(300), key=lambda n: times[n] or np.inf)
    for rows in (whole, read(content)[0]):
        assert [int(row["item"]) for row in rows] == expected
        assert (np.diff([row["ts"] for row in rows[-times.count("") - 1 :]]) > 0).all()
    read(content, "--map", "user=item", "--map", "item=user")
    (digest, first), second, (same_digest, other) = (call.identity for call in read.calls)
    assert (digest, first) == second
    assert (digest, True) == (same_digest, other != first)


def test_a_file_is_recognised_when_saved_again_or_changed(read):
    content = "user,item,rating,ts\n" + "".join(f"u,i{n},3,{100 + n}\n" for n in range(8))
    read(content)
    read(gzip.compress(("Export\n" + content.replace(",", ";").replace("\n", "\r\n")).encode()), name="copy.csv.gz")
    read(pd.read_csv(io.StringIO(content)).to_parquet())
    read(content + "u,i8,3,108\n")
    read(content.replace("i7,3", "i7,4"))
    read(content.replace("u,i", "v,i"))
    first, copy, converted, extended, corrected, another = (call.identity for call in read.calls)
    assert first == copy == converted
    assert first[0] == extended[0] == corrected[0] != another[0]
    assert len({first[1], extended[1], corrected[1]}) == 3


def test_the_whole_column_decides_how_times_are_read(read, small_chunks):
    def times(*given):
        rows, reasons = read(log_of(*given))
        return [row["ts"] for row in sorted(rows, key=lambda row: row["item"])], list(reasons)

    assert times("01/02/2024", "01/02/2024", "13/02/2024") == ([1706745600] * 2 + [1707782400], [])
    assert times("01/02/2024", "01/02/2024", "02/13/2024") == ([1704153600] * 2 + [1707782400], [])
    assert times(20240201, 20240201, 5, 6, 7) == ([20240201, 20240201, 5, 6, 7], [])
    assert times(20240201, 20240201, 20241301) == ([1706745600] * 2, [4])
    assert times(45322, 45323, 5) == ([45322, 45323, 5], [])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (log_of(5, 6, 7, "02/01/2024"), r"day from the month in the ts '02/01/2024'.*--day-first"),
        (log_of("13/01/2024", 6, 7, "01/13/2024"), "day from the month"),
        (log_of("45322.417", "", "45323"), "such as 45322.417, look like a spreadsheet's day numbers"),
        ("user,item,Date\nu,a,-10\nu,b,0\nu,c,269\n", "Date of .* numbers such as -10.*--days-from"),
        (log_of(5, 6, 7, '"8', 9), "line 5 opens a quote"),
        (log_of(*[5] * 40, "é").encode("cp1252"), "not UTF-8 text.*--encoding"),
        (log_of(5, 6, "7" * 1_000_001), "line 4 is longer than the limit"),
        (log_of("", "NA", "Weekend"), "holds no times, but cells such as 'Weekend'"),
        ("who;what\n1;a,b,c,d\n", "it has: who, what"),
        ("", "empty"),
        ("who,item\n1,2\n", "no user column; it has: who, item.*--map user="),
        ("who,what\n1,2\n", "no user column and no item column.*--map user=COLUMN --map item=COLUMN"),
        ("user,item,User\n1,2,3\n", "more than one column"),
        ("user,item," + ",".join(map(str, range(33))), "33 columns that would be context.*--keep"),
        ("user,item," + ",".join(map(str, range(600))), "limit is 512"),
        (json.dumps(dict.fromkeys(range(600), 1)), "limit is 512"),
        (json.dumps(EXPECTED[0], indent=1), "no line of it is a JSON object"),
        (b"PAR1 and then nothing", "Cannot read"),
        (b"\xd0\xcf\x11\xe0", "Save it as xlsx"),
        (zipped(("[Content_Types].xml", "<")), "damaged"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_an_unusable_file_names_the_cause_and_publishes_nothing(read, small_chunks, content, message):
    with pytest.raises(InputError, match=message):
        read(content)
    assert not read.calls


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--map", "user"), "field=column"),
        (("--map", "colour=device"), "colour is none of"),
        (("--map", "type=kind"), "no column 'kind'"),
        (("--keep", "kind"), "no column 'kind'"),
        (("--encoding", "klingon"), "no encoding"),
    ],
)
def test_a_wrong_option_is_named(read, options, message):
    with pytest.raises(InputError, match=message):
        read(CLEAN, *options)


def test_archives_have_limits(read, monkeypatch):
    with pytest.raises(InputError, match="holds 2 files"):
        read(zipped(("a.csv", CLEAN), ("b.csv", CLEAN)), name="log.zip")
    monkeypatch.setattr("eddyrec.inputs.files.sheets.MAX_SHEETS_BYTES", 100)
    with pytest.raises(InputError, match=r"limit is 100\. Save it as CSV"):
        read(FORMATS["log.xlsx"])


def test_the_order_of_day_and_month_can_be_given(read):
    content = log_of("02/01/2024", "31/01/2024")
    assert [row["ts"] for row in read(content, "--day-first")[0]] == [1704153600, 1706659200]
    rows, reasons = read(content, "--month-first")
    assert ([row["ts"] for row in rows], list(reasons)) == ([1706745600], [3])


def test_times_may_count_days_from_a_date(read):
    rows, reasons = read("user,item,date\nu,a,-1\nu,b,0.5\nu,c,soon\nu,d,1e9\n", "--days-from", "2024-02-01")
    assert ([row["ts"] for row in rows], list(reasons)) == ([1706659200, 1706788800], [4, 5])
    assert read(dated("45322.41666666667", "45323"), "--days-from", "1899-12-30") == (EXPECTED, {})
    assert read(CLEAN.replace("ts", "date"), "--days-from", "1899-12-30") == (EXPECTED, {})


def test_a_day_that_may_have_thousands_is_not_guessed(read):
    content, options = "user;item;date\nu;a;1.500\n", ("--days-from", "1970-01-01")
    with pytest.raises(InputError, match=r"row 2: cannot tell whether the day '1\.500'"):
        read(content, *options)
    assert read(content, *options, "--decimal-point")[0][0]["ts"] == 1.5 * 86_400


def test_every_refused_row_is_listed_with_its_line(read, small_chunks):
    faulty = {
        '=1+1,,,2024-03-01,"two\nlines"': "item is missing",
        '8,b,"1,234",2024-03-02,': "rating is not a number from -1000 to 1000: '1,234'",
        "9,b,3,March 4,": "ts is not Unix seconds, Unix milliseconds or an ISO 8601 time: 'March 4'",
        "9,b,3,5,2024-03-05,": "too many cells: 6, and the header has 5",
        "9,b,,0001-01-01,": "ts is before 1970: '0001-01-01'",
        "9,b,,31/01/2924,": "ts is more than a day in the future: '31/01/2924'",
    }
    rows, reasons = read("Title\n" + CLEAN + "\n" + "\n".join(faulty))
    assert (rows, reasons) == (EXPECTED, dict(zip([6, 8, 9, 10, 11, 12], faulty.values(), strict=True)))
    listed = [own["row"] for own in read_refused(read.folder / "refused.csv")]
    assert json.loads(listed[0]) == {
        "user": "=1+1",
        "item": "",
        "rating": "",
        "ts": "2024-03-01",
        "device": "two\nlines",
    }
    assert {row[0] for row in listed} == {"{", "["}
    assert read(f"user,item,session\nu,i,{'s' * 70_000}\n")[1][2].startswith("too large")


def test_refusals_never_overwrite_other_files(read):
    (other := read.folder / "other.csv").write_text(CLEAN)
    for path in (other, read.folder / "log.csv"):
        with pytest.raises(InputError, match="would overwrite"):
            read.run(CLEAN, "--refused", path)
        assert path.read_text() == CLEAN
    for content in (CLEAN, CLEAN + ",b\n", CLEAN + ",b\n"):
        read.run(content)
    assert [len(read_refused(path)) for path in read.folder.glob("log-refused-*.csv")] == [1, 1]
