"""Spaced text, headers, folders, workbooks, SPSS and Stata files, and odd arrays."""

import io
import json
import re
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyreadstat
import pytest
import torch
from reading import AGREEMENT, GAPPED, ITEMS, WORDED, assert_reads_as, encoded, read

from mixzoo import InputError, Mixture, inspect

UNNAMED = list("0123")


def aligned(frame, gap, header=True):
    rows = [list(frame)] * header + frame.astype(object).fillna(gap).to_numpy().tolist()
    return ["".join(f"{cell:>7}" for cell in row) for row in rows]


SPACED = {
    "one space": GAPPED.to_csv(index=False, sep=" ", na_rep="NA"),
    "one space and empty cells": GAPPED.to_csv(index=False, sep=" "),
    "aligned": aligned(GAPPED, "."),
    "aligned with blanks": [line.rstrip() for line in aligned(GAPPED, "")],
    "a title": ["Wave two", "", *aligned(GAPPED, "*")],
    "a title and blanks": ["Wave two", "", *aligned(GAPPED, "")],
    "a ruler": [*aligned(GAPPED, "?")[:1], "  -----" * 4, *aligned(GAPPED, "?")[1:]],
    "tabs among spaces": [re.sub(r" +(\S+)$", r"\t\1", line) for line in aligned(GAPPED, "?")],
    "r's write.table": GAPPED.rename(index=str)
    .to_csv(sep=" ", quoting=2, na_rep="NA")
    .removeprefix('"" '),
}


@pytest.mark.parametrize("name", SPACED)
def test_spaced_text(file, name):
    assert_reads_as(file(SPACED[name], "survey.txt"), GAPPED - 1)


def test_spaced_words(file):
    assert_reads_as(file(WORDED.to_string(index=False, col_space=20), "a.txt"), ITEMS - 1)
    assert_reads_as(file(WORDED.to_csv(index=False, sep=" "), "a.txt"), ITEMS - 1)
    assert_reads_as(file(WORDED[["q1"]].to_csv(index=False)), ITEMS[["q1"]] - 1)
    waits = ["wait", *["1 day", "2 days", "3 days"] * 9]
    assert list(encoded(file(waits))) == ["wait"]


@pytest.mark.parametrize("name", ["mplus.dat", "uci.data"])
@pytest.mark.parametrize("gap", ["*", "-999", ""])
def test_spaced_text_without_a_header(file, name, gap):
    path = file(aligned(GAPPED, gap, header=False), name)
    file("What the columns are.", "readme.txt")
    for data in (path, path.parent):
        assert_reads_as(data, (GAPPED - 1).set_axis(UNNAMED, axis=1))


def test_a_short_row_never_slides_left(file):
    lines = ITEMS.to_csv(index=False, sep=" ").splitlines()
    with pytest.raises(InputError, match="row 82 has fewer cells"):
        read(file([*lines, "1 2 3", *lines[1:] * 4], "a.txt"))


def test_the_separator_can_be_set(file):
    assert_reads_as(file(ITEMS.to_csv(index=False, sep=":")), ITEMS - 1, separator=":")


@pytest.mark.parametrize("seed", range(8))
def test_a_first_row_of_answers_is_a_person(file, seed):
    rng = np.random.default_rng(seed)
    columns = [
        WORDED.q1,
        GAPPED.q2,
        rng.integers(18, 90, 80),
        rng.normal(size=80),
        rng.choice(["y", "n"], 80),
    ]
    columns += [[f"Name{n}x" for n in rng.permutation(80)], ITEMS.q3]
    frame = pd.DataFrame({n: columns[n] for n in rng.permutation(7)[:4]}).sample(
        frac=1, random_state=seed
    )
    plan = inspect(file(frame.to_csv(index=False, header=False)))
    assert (plan.n_rows, list(plan.table.index)) == (80, UNNAMED)


@pytest.mark.parametrize(
    "names",
    [
        "1.1 1.2 1.9 1.10",
        "1 2 3 4",
        "0 1 2 3",
        "1 2 7 12",
        "1 2a 2b 3",
        "2019 2021 2023 2025",
        "11 12 13 14",
    ],
)
def test_a_header_of_numbers(file, names):
    frame = ITEMS.set_axis(names.split(), axis=1)
    assert_reads_as(file(frame.to_csv(index=False)), frame - 1)


def test_where_the_rows_begin_can_be_set(file):
    path = file(["0,1", *["1,1", "0,0", "1,0"] * 5])
    assert [len(encoded(path, header_row=row)) for row in (0, 1)] == [16, 15]
    assert len(encoded(path, header_row=1, first_row=5)) == 12


def test_a_repeated_name_is_numbered(file):
    frame = ITEMS.set_axis(["Other", "q", "Other", "Other"], axis=1)
    expected = (ITEMS - 1).set_axis(["Other", "q", "Other (2)", "Other (3)"], axis=1)
    for data in (frame, file(frame.to_csv(index=False))):
        assert_reads_as(data, expected)


def test_much_data_under_a_second_header_is_never_dropped(file):
    lines = ITEMS.to_csv(index=False).splitlines()
    with pytest.raises(InputError, match=r"row 83 looks like .* data\.last_row"):
        read(file([*lines, "", *lines]))


def test_hive_partitions_are_columns(tmp_path, file):
    frame = ITEMS.assign(
        site=np.repeat(["New York", "Oslo/Nord"], 40), wave=np.tile(np.repeat([1, 2], 20), 2)
    )
    frame.to_parquet(tmp_path / "parts", partition_cols=["site", "wave"])
    for data in (tmp_path / "parts", tmp_path / "parts/**/*.parquet"):
        assert_reads_as(data, encoded(frame))
    assert inspect(tmp_path / "parts").table.levels["site"] == ["New York", "Oslo/Nord"]
    for wave in ("1", "2", "__HIVE_DEFAULT_PARTITION__"):
        file(ITEMS.to_csv(index=False), f"text/wave={wave}/part.csv")
    np.testing.assert_array_equal(encoded(tmp_path / "text").wave, np.repeat([0, 1, np.nan], 80))


def test_only_the_files_of_a_run_are_passed_over(tmp_path, file, train):
    for wave in ("one", "two"):
        file(ITEMS.to_csv(index=False), f"waves/{wave}/rows.csv")
    file(json.dumps({"files": ["rows.csv"]}), "waves/two/summary.json")
    train("--data", "waves", "--set", "inference.methods=em", out="waves/one")
    _, table, notes = read(tmp_path / "waves")
    assert len(table) == 160
    assert "Left out the results of an earlier run: 'one'" in notes


@pytest.mark.parametrize("dtype", [">i4", ">f8", ">f2", np.longdouble])
def test_odd_number_types(tmp_path, dtype):
    array = ITEMS.to_numpy().astype(dtype)
    np.save(tmp_path / "a.npy", array)
    np.save(tmp_path / "named.npy", ITEMS.to_records(index=False, column_dtypes=dtype))
    for data in (array, tmp_path / "a.npy", pd.DataFrame(array)):
        assert_reads_as(data, (ITEMS - 1).set_axis(UNNAMED, axis=1))
    assert_reads_as(tmp_path / "named.npy", ITEMS - 1)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float8_e4m3fn])
def test_narrow_tensors(dtype):
    assert_reads_as(torch.tensor(ITEMS.to_numpy()).to(dtype), (ITEMS - 1).set_axis(UNNAMED, axis=1))


def workbook(frame, merged=(), stored=None):
    """``stored`` gives each formula a result, as a program that calculates would."""
    book, content = openpyxl.Workbook(), io.BytesIO()
    for row in [list(frame), *frame.to_numpy().tolist()]:
        book.active.append(row)
    for cells in merged:
        book.active.merge_cells(cells)
    book.save(content)
    if stored is None:
        return content.getvalue()
    with zipfile.ZipFile(content) as old, zipfile.ZipFile(changed := io.BytesIO(), "w") as new:
        for name in old.namelist():
            new.writestr(
                name, re.sub(r"><f>(.*?)</f><v ?(/>|></v>)", stored, old.read(name).decode())
            )
    return changed.getvalue()


@pytest.mark.parametrize("rows", [[5], [79], range(80)])
@pytest.mark.parametrize("stored", [None, r"><f>\1</f><v>0</v>"])
def test_a_formula_without_a_value_is_refused(file, rows, stored):
    frame = ITEMS.astype(object)
    frame.loc[rows, "q3"] = "=1+2"
    path = file(workbook(frame, stored=stored), "a.xlsx")
    with pytest.raises(
        InputError, match=f"row {rows[0] + 2}, column 'q3': .* no stored value; open"
    ):
        read(path)
    assert_reads_as(path, ITEMS[["q1", "q2"]] - 1, columns=["q1", "q2"])


@pytest.mark.parametrize(
    ("stored", "value"), [(r"><f>\1</f><v>3</v>", 2), (r' t="str"><f>\1</f><v></v>', np.nan)]
)
def test_a_formula_gives_its_stored_value(file, stored, value):
    frame, expected = ITEMS.astype(object), ITEMS - 1.0
    frame.loc[5, "q3"], expected.loc[5, "q3"] = "=A1", value
    assert_reads_as(file(workbook(frame, stored=stored), "a.xlsx"), expected)


def test_a_merged_cell_fills_what_it_covers(file):
    frame = ITEMS.assign(site=np.repeat(["North", "South"], 40))
    frame.loc[3, "q2"] = frame.q1[3]
    noted = pd.concat([frame, pd.DataFrame({"q1": ["Source: our panel"]})])
    path = file(
        workbook(
            noted.astype(object).where(noted.notna(), None),
            ["E2:E41", "E42:E81", "A5:B5", "A82:E82"],
        ),
        "a.xlsx",
    )
    assert_reads_as(path, encoded(frame))
    assert "Gave a merged cell's value to all that it covers" in read(path)[2]


@pytest.fixture(params=["sav", "dta"])
def labelled(request, tmp_path):
    """The survey under value labels, with 6 declared missing in SPSS and .a in Stata."""
    path, ages = tmp_path / f"survey.{request.param}", np.arange(80) % 17 * 4 + 20
    labels = {name: dict(enumerate(AGREEMENT, 1)) for name in ("q1", "q2", "q3")}
    labels |= {
        "q4": {1: "Never", 5: "Always"},
        "age": {84: "84 or older"},
        "pet": {1: "Yes", 2: "No"},
    }
    about = {"column_labels": {"q1": "I like my work"}, "variable_value_labels": labels}
    frame = GAPPED.astype(object).assign(age=ages, pet=ITEMS.q1 % 2 + 1)
    if request.param == "sav":
        ranges = {"q1": [6], "q2": [{"lo": 6, "hi": 8}], "q3": [6], "q4": [6]}
        pyreadstat.write_sav(frame.fillna(6).astype(float), path, missing_ranges=ranges, **about)
    else:
        codes = {name: ["a"] for name in GAPPED}
        pyreadstat.write_dta(frame.fillna("a"), path, missing_user_values=codes, **about)
    return path, frame.astype("Int64")


def test_spss_and_stata(labelled, tmp_path):
    path, frame = labelled
    table = inspect(path).table
    assert table.levels[["q1", "q4", "pet", "age"]].tolist() == [
        AGREEMENT,
        ["Never", "2", "3", "4", "Always"],
        ["No", "Yes"],
        [],
    ]
    assert table.question["q1"] == "I like my work"
    expected = (GAPPED - 1).assign(age=frame.age, pet=2 - frame.pet)
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.write(path, path.name)
    for data in (path, tmp_path / "a.zip"):
        assert_reads_as(data, expected)


@pytest.mark.filterwarnings("ignore::mixzoo.DataWarning", "ignore::mixzoo.FitWarning")
def test_codes_and_labels_score_alike(labelled):
    path, codes = labelled
    codes = codes[["q1", "q2", "pet"]]
    words = WORDED[["q1", "q2"]].mask(codes.isna()).assign(pet=codes.pet.map({1: "Yes", 2: "No"}))
    settings = {"method": "em", "n_init": 2, "random_state": 0, "columns": list(codes)}
    model = Mixture(**settings).fit(path)
    for data in (codes, words):
        np.testing.assert_array_equal(model.predict_proba(data), model.predict_proba(path))
        other = Mixture(**settings).fit(data)
        np.testing.assert_array_equal(other.predict_proba(path), other.predict_proba(data))


def test_a_label_explains_a_code_and_may_make_it_an_answer(tmp_path):
    frame = pd.DataFrame(
        {"age": [*range(18, 93), *[999] * 5], "a": GAPPED.q1.fillna(9), "b": GAPPED.q1.fillna(9)}
    )
    scale = dict(enumerate(AGREEMENT, 1))
    labels = {
        "age": {999: "Not in universe"},
        "a": scale | {9: "No reply"},
        "b": scale | {9: "Other"},
    }
    pyreadstat.write_sav(frame.astype(float), tmp_path / "a.sav", variable_value_labels=labels)
    assert inspect(tmp_path / "a.sav").table.missing.tolist() == [5, GAPPED.q1.isna().sum(), 0]


@pytest.mark.parametrize("first", ["Don't know,Don't know,Agree", "Maybe,Never,Agree"])
def test_a_first_row_of_unusual_answers_is_no_header(file, first):
    header, *rows = WORDED.iloc[:, :3].to_csv(index=False).splitlines()
    assert inspect(file([header, first, *rows])).n_rows == 81
