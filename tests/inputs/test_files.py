import gzip

import pandas as pd
import pytest

from eddyrec.config import FieldNames
from eddyrec.errors import InputError
from eddyrec.inputs import lines
from eddyrec.inputs.files import read_file
from eddyrec.inputs.frames import read_entries
from eddyrec.inputs.items import read_users

CLEAN = "user,item,rating,ts,device\n007,NA,4.5,2024-01-31 10:00:00,phone\n7,b,,2024-02-01 00:00:00,\n"
EXPECTED = [
    b'{"user":"007","item":"NA","rating":4.5,"ts":1706695200.0,"context":{"device":"phone"}}',
    b'{"user":"7","item":"b","ts":1706745600.0}',
]


def dated(first, second):
    return CLEAN.replace("2024-01-31 10:00:00", first).replace("2024-02-01 00:00:00", second)


@pytest.fixture
def read(tmp_path):
    def read(content, name="log.csv", day_first=None, **names):
        (path := tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        frame = read_file(path, FieldNames(**names))
        encoded = lines.of_events(frame, day_first)
        return list(encoded.lines), {frame.index[n]: reason for n, reason in encoded.refusals.items()}

    return read


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";").replace("4.5", "4,5"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("user,item,rating,ts,device", "User ID,movieId,RATING,Timestamp,Device"),
        "Export of 2 February\n\n" + CLEAN,
        CLEAN.replace("\n", "\n\n,,,,\n"),
        CLEAN.replace("\n", ",\n"),
        CLEAN + CLEAN.splitlines()[0],
        CLEAN.replace("ts", "date,time").replace(" ", ","),
        dated("31/01/2024 10:00", "01/02/2024 00:00"),
        dated("1/31/2024 10:00 AM", "2/1/2024 12:00 AM"),
        dated("31.01.24 10:00", "01.02.24 00:00"),
        dated("31 Jan 2024 10:00", "1 February 2024"),
        dated("2024/01/31 10:00", "2024/02/01 00:00"),
        dated("2024-01-31T11:00:00+01:00", "2024-02-01"),
        dated("2024-01-31 12:00 GMT+2", "2024-02-01 00:00 UTC"),
        dated("20240131100000", "20240201000000"),
        dated("1706695200", "1706745600000"),
    ],
)
def test_a_file_as_people_save_it(read, content):
    assert read(content) == (EXPECTED, {})


def test_compressed_parquet_and_renamed(read):
    assert read(gzip.compress(CLEAN.encode()), "log.csv.gz")[0] == EXPECTED
    assert read(CLEAN.replace("user", "who"), user="who")[0] == EXPECTED
    frame = pd.DataFrame({"user": ["7", "007"], "item": ["b", "NA"], "rating": [None, 4.5], "device": [None, "phone"]})
    assert (
        read(frame.assign(ts=pd.to_datetime(["2024-02-01 00:00", "2024-01-31 10:00"])).to_parquet(), "log")[0]
        == EXPECTED
    )


def test_large_integer_ids_beside_gaps_keep_their_digits(read):
    frame = pd.DataFrame({"user": pd.array([2**62 + 1, None], "Int64"), "item": 1, "ts": 5})
    assert read(frame.to_parquet()) == (
        [b'{"user":"%d","item":"1","ts":5.0}' % (2**62 + 1), b""],
        {2: "user is missing"},
    )


@pytest.mark.parametrize(
    ("date", "reason"), [("0001-01-01", "before 1970"), ("9999-12-31", "future"), ("31/01/2924", "future")]
)
def test_a_date_out_of_range_refuses_its_row_alone(read, date, reason):
    found, refusals = read(CLEAN + f"8,b,,{date},\n")
    assert [line for line in found if line] == EXPECTED
    assert reason in refusals[4]


def test_binary_ids_are_text_and_a_damaged_archive_is_named(read):
    assert read(pd.DataFrame({"user": [b"u"], "item": 1, "ts": 5}).to_parquet())[0] == [
        b'{"user":"u","item":"1","ts":5.0}'
    ]
    with pytest.raises(InputError, match="Cannot read"):
        read(b"PK and then nothing", "log.zip")


def test_day_and_month_are_never_guessed(read):
    unclear = dated("02/01/2024", "01/02/2024")
    with pytest.raises(InputError, match=r"day from the month in the ts '02/01/2024'.*--day-first"):
        read(unclear)
    assert b'"user":"007"' in read(unclear, day_first=True)[0][0]
    assert b'"user":"7"' in read(unclear, day_first=False)[0][0]


def test_refused_rows_are_named_by_their_place_in_the_file(read):
    found, refusals = read("Title\n" + CLEAN + '\n,b,,2024-03-01,\n8,b,"1,234",2024-03-02,\n9,b,3,March 4,\n')
    assert [line for line in found if line] == EXPECTED
    assert refusals == {
        6: "user is missing",
        7: "rating is not a number from -1000 to 1000: '1,234'",
        8: "ts is not Unix seconds, Unix milliseconds or an ISO 8601 time: 'March 4'",
    }


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        (dated("45322.417", "45323"), "spreadsheet's day numbers"),
        ("who,item\n1,2\n", "no user column; it has: who, item"),
        ("user,item,User\n1,2,3\n", "more than one column"),
        (CLEAN + "1,2,3,4,5,6\n", "line 4"),
        (CLEAN.replace("phone", "téléphone").encode("cp1252"), "not UTF-8"),
        (b"PAR1 and then nothing", "Cannot read"),
    ],
)
def test_an_unusable_file_names_the_cause(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_attributes_in_a_file_mean_what_they_do_in_json(tmp_path):
    (file := tmp_path / "users.csv").write_text("UserId;Age;score;job\n007;24.0;4.567;cafe\u0301\n", encoding="utf-8")
    found = read_users(read_entries(read_file(file, FieldNames(), "users"), "user"))[0]
    expected = read_users([{"user": "007", "age": 29, "score": 4.6, "job": "Café"}])[0]
    assert (found.user_ids.tolist(), found.traits.values.tolist()) == (["007"], expected.traits.values.tolist())
