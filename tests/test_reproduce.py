"""Each experiment in quick mode, on made-up files in the published layouts."""

import json

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from eddyrec.cli import app
from eddyrec.cli.models import Paper
from eddyrec.errors import InputError
from eddyrec.reproduce import data


def reproduce(*arguments):
    return CliRunner().invoke(app, ["reproduce", *map(str, arguments)], catch_exceptions=False).stdout


def tables(paper, folder):
    """Each table by the first word or words of its title. Also checks the page."""
    found = json.loads(reproduce(paper, folder, "--quick", "--json", "--html", folder / "page.html"))
    assert "<svg" in (folder / "page.html").read_text(encoding="utf-8")
    frames = {title: pd.DataFrame(rows) for title, rows in found["tables"].items()}
    return lambda start: next(own.set_index(own.columns[0]) for title, own in frames.items() if title.startswith(start))


@pytest.fixture(scope="module")
def movielens(tmp_path_factory):
    """Users love the films of one of two genres."""
    folder, rng = tmp_path_factory.mktemp("movielens"), np.random.default_rng(0)
    rows = [(user, item) for user in range(1, 61) for item in rng.choice(np.arange(1, 61), 45, replace=False)]
    lines = [f"{user}\t{item}\t{1 + 3 * (user % 2 == item % 2) + rng.integers(2)}\t0\n" for user, item in rows]
    (folder / "u.data").write_text("".join(lines))
    films = [f"{n}|Misérables {n}|01-Jan-1995||url|{n % 2}|{1 - n % 2}{'|0' * 17}\n" for n in range(1, 61)]
    (folder / "u.item").write_text("".join(films), encoding="latin-1")
    (folder / "u.user").write_text("".join(f"{n}|{20 + n}|{'MF'[n % 2]}|other|T8H1N\n" for n in range(1, 61)))
    return folder


@pytest.mark.parametrize("paper", Paper)
def test_without_data_it_says_where_to_get_it(paper, tmp_path):
    for arguments in ([], [tmp_path]):
        with pytest.raises(InputError, match=r"Give (a|the) folder"):
            reproduce(paper, *arguments)


def test_windows(tmp_path):
    course = {"code_module": "AAA", "code_presentation": "2013J"}
    students = pd.DataFrame(
        {"id_student": range(12), "gender": "F", "highest_education": "A", "age_band": "0-35", **course}
    )
    students.assign(num_of_prev_attempts=0, studied_credits=60).to_csv(tmp_path / "studentInfo.csv", index=False)
    clicks = students[["id_student", *course]].merge(pd.DataFrame({"date": range(105)}), how="cross")
    clicks.assign(id_site=clicks["id_student"] % 4, sum_click=2).to_csv(tmp_path / "studentVle.csv.gz", index=False)
    table = tables("windows", tmp_path)
    assert table("Rows")["rows"].tolist() == [12 * 105, 12 * 15, 12 * 8, 12 * 4, 12 * 3]
    assert (table("Accuracy").loc["merged weight alone"] == 1).all()
    assert len(table("Seconds")) == 6


def test_splitting(tmp_path):
    rng = np.random.default_rng(0)
    log = pd.DataFrame({"UserID": rng.integers(0, 50, 600), "ItemID": rng.integers(0, 20, 600), "UserState": "AK"})
    log.assign(Rating=rng.integers(1, 6, 600), TripType=rng.choice(["SOLO", "NA"], 600)).to_csv(
        tmp_path / "TripAdvisor.csv"
    )
    table = tables("splitting", tmp_path)
    errors = table("RMSE under the guarded")
    assert errors.loc["planted", "UI"] < errors.loc["planted", "no split"] - 0.03
    assert errors.loc["planted, shuffled", "UI"] == pytest.approx(errors.loc["planted, shuffled", "no split"], abs=0.01)
    assert table("Share").loc["guarded", "640"] < 0.1 < 0.8 < table("Share").loc["paper", "640"]


def test_ensemble(movielens):
    errors = tables("ensemble", movielens)("RMSE by sparsity").iloc[:, 0]
    assert errors[["SVD arm", "KNN arm"]].max() < 1 < 1.4 < errors["biases"]


def test_symbolic(movielens):
    utility = tables("symbolic", movielens)("Half-life utility by known")["20"]
    assert utility.drop(["random", "item mean", "SMCF A", "SMCF B"]).min() > utility["random"] + 20


def test_autoencoder(movielens):
    table = tables("autoencoder", movielens)
    assert len(table("RMSE by number")) == 6
    assert table("Content").loc["cosine of the raw vectors"].item() > table("Content").loc["random"].item()


def test_a_bad_cell_is_named(tmp_path):
    (file := tmp_path / "ratings.csv").write_text("Title\n\nUser;Item;Rating;n\nu;i;4,5;1\nu;j;good;x\n")
    with pytest.raises(InputError, match="row 5: every row needs"):
        data.read_ratings(tmp_path, quick=False)
    with pytest.raises(InputError, match="row 5: n is not a number"):
        data.read(file, ["user"], ["n"])
