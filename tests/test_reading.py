"""Files as people save them."""

import gzip
import io
import zipfile

import numpy as np
import pandas as pd
import pytest
from reading import read

from mixzoo import InputError
from mixzoo.data.detect.labels import label_groups
from mixzoo.data.source import Source

RNG = np.random.default_rng(0)
SURVEY = pd.DataFrame(
    {
        "respondent": np.arange(101, 161),
        "smoker": RNG.choice(["Yes", "No"], 60),
        "pets": RNG.choice(["None", "Cat", "Café, dog"], 60),
        "mood": RNG.choice([-2, -1, 0, 9], 60),
        "visits": RNG.negative_binomial(2, 0.1, 60),
        "height": RNG.normal(170, 9, 60).round(1),
    }
)
CSV = SURVEY.to_csv(index=False)
LINES = CSV.splitlines()


def assert_is_the_survey(path, **options):
    schema, table, notes = read(path, **options)
    clean_schema, clean, _ = read(SURVEY)
    assert [(c.name.lower(), c.family) for c in schema.columns] == [
        (c.name, c.family) for c in clean_schema.columns
    ]
    np.testing.assert_array_equal(table.numbers(), clean.numbers())
    return notes


def workbook(frame=SURVEY, above=(), below=(), cover=False):
    import openpyxl

    book, content = openpyxl.Workbook(), io.BytesIO()
    if cover:
        book.active.append(["Read me first"])
    page = book.create_sheet("Wave 1") if cover else book.active
    for row in [*above, list(frame.columns), *frame.to_numpy().tolist(), *below]:
        page.append([None, *row])
    book.save(content)
    return content.getvalue()


def test_each_column_gets_its_family_and_levels():
    schema, table, notes = read(SURVEY)
    assert [(c.family, c.levels) for c in schema.columns] == [
        ("bernoulli", ("No", "Yes")),
        ("categorical", ("Café, dog", "Cat", "None")),
        ("categorical", ("-2", "-1", "0", "9")),
        ("negative_binomial", ()),
        ("gaussian", ()),
    ]
    assert "Left out as an identifier: 'respondent'" in notes
    pd.testing.assert_frame_equal(schema.decode(table.numbers()), SURVEY.iloc[:, 1:])


VARIANTS = {
    "clean": CSV,
    "bom and crlf": "\ufeff" + CSV.replace("\n", "\r\n"),
    "old mac": CSV.replace("\n", "\r"),
    "semicolons": SURVEY.to_csv(index=False, sep=";", decimal=","),
    "tabs": SURVEY.to_csv(index=False, sep="\t"),
    "excel's hint": "sep=;\n" + SURVEY.to_csv(index=False, sep=";"),
    "titles": "Health survey, wave 2\nExported 2024-01-05\n\n" + CSV,
    "padded title": "Health survey,,,,,\n,,,,,\n" + CSV,
    "empty rows": [*LINES[:9], "", ",,,,,", "  ", *LINES[9:], "", ""],
    "spaces": SURVEY.map(lambda v: f" {v}  ").rename(columns=" {} ".format).to_csv(index=False),
    "upper case": [line.upper() if n % 3 == 0 else line for n, line in enumerate(LINES)],
    "y and n": [line.replace("Yes", "y") if n % 2 else line for n, line in enumerate(LINES)],
    "trailing commas": [line + "," for line in LINES],
    "row names": SURVEY.to_csv(),
    "r's write.table": SURVEY.to_csv(sep="\t").lstrip("\t"),
    "floats": SURVEY.astype({"mood": float, "visits": float}).to_csv(index=False),
    "question row": [
        LINES[0],
        "Your number,Do you smoke?,Any pets?,Mood now,How often?,How tall?",
        *LINES[1:],
    ],
    "note": [*LINES, "Source: our panel"],
    "note after a gap": [*LINES, "", "Confidential"],
    "total": [*LINES, f"Total,,,,{SURVEY.visits.sum()},"],
    "bare total": [*LINES, f",,,,{SURVEY.visits.sum()},{SURVEY.height.sum():.1f}"],
    "second table": [*LINES, "", "group,share,of,all,the,rows", "1,2,3,4,5,6", "2,3,4,5,6,7"],
    "second table of years": [
        *LINES,
        "",
        ",,,2015,2016,",
        "Mean visits,,,4,5,",
        "Mean mood,,,1,2,",
    ],
    "same header again": [*LINES, "", *LINES[:4]],
}


@pytest.mark.parametrize("name", VARIANTS)
def test_a_messy_file_reads_as_the_clean_one(file, name):
    notes = assert_is_the_survey(file(VARIANTS[name]))
    if name.startswith(("note", "total", "bare", "second", "same")):
        assert "Left out notes, totals or another table: row" in notes


def test_other_formats_and_bundles(file, tmp_path):
    notes = [[], ["* estimated"], [], [None, 2015, 2016], ["Mean", 3, 4]]
    assert "rows 65 to 68" in assert_is_the_survey(
        file(workbook(SURVEY, [["Title"], []], notes), "a.xlsx")
    )
    assert "not 'Sheet'" in assert_is_the_survey(file(workbook(cover=True), "b.xlsx"))
    assert_is_the_survey(tmp_path / "b.xlsx", sheet="wave 1")
    assert_is_the_survey(file(SURVEY.to_parquet(), "c.parquet"))
    (tmp_path / "parts").mkdir()
    file(SURVEY[:25].to_csv(index=False), "parts/2.csv")
    file(workbook(SURVEY[25:].iloc[:, ::-1]), "parts/10.xlsx")
    file("lock", "parts/~$10.xlsx")
    with zipfile.ZipFile(tmp_path / "parts.zip", "w") as archive:
        for part in (tmp_path / "parts").iterdir():
            archive.write(part, f"inner/{part.name}")
    for path in ("parts", "parts/*", "parts.zip"):
        assert_is_the_survey(tmp_path / path)
    np.save(tmp_path / "x.npy", SURVEY[["visits"]])
    assert read(tmp_path / "x.npy")[1].numbers().sum() == SURVEY.visits.sum()


@pytest.mark.parametrize(
    ("encoding", "word"), [("cp1252", "Café"), ("shift_jis", "喫茶"), ("utf-16", "Café")]
)
def test_an_encoding_is_never_guessed(file, encoding, word):
    path = file(CSV.replace("Café", word).encode(encoding))
    with pytest.raises(InputError, match=r"data\.encoding.*cp1252.*Shift JIS"):
        read(path)
    assert f"{word}, dog" in read(path, encoding=encoding)[0].columns[1].levels


@pytest.mark.parametrize(
    ("lines", "values"),
    [
        (["n", "3", "4", "15"], [3, 4, 15]),
        (["3", "4", "15"], [3, 4, 15]),
        (["Daily counts", "n", "3", "4", "15"], [3, 4, 15]),
        (["Daily counts, 2024", "", "n", "3", "", "4", "15"], [3, 4, 15]),
        (["n", "3", "4", "15", "Total"], [3, 4, 15]),
        (["n", "3,5", "4,25", "15"], [3.5, 4.25, 15]),
        (["Counts, by day", "n,m", "3,1", "4,1", "15,2"], [3, 4, 15]),
        (["n;m", "1.234,5;1", "4;1", "1,5;2"], [1234.5, 4, 1.5]),
        (["n,m", '"1,234",1', "4,1", "15,2"], [1234, 4, 15]),
        (["n;m", "1,234;1", "4;1", "15;2"], [1.234, 4, 15]),
        (["n,m", "3,1", "NA,1", ",2", "4"], [3, np.nan, np.nan, 4]),
        (["2019,2020", "3,1", "4,1", "15,2"], [3, 4, 15]),
    ],
)
def test_narrow_tables_and_spelt_numbers(file, lines, values):
    np.testing.assert_array_equal(read(file(lines), "gaussian")[1].numbers()[:, 0], values)


@pytest.mark.parametrize(
    "last", ["161,,,,,", "161,Yes,Parrot,0,3,170", "161,,Parrot,,,", "\n161,No,Parrot,0,3,170"]
)
def test_an_unusual_last_respondent_is_kept(file, last):
    assert len(read(file([*LINES, last]), id="respondent")[1]) == 61


LIKERT = ["Agree,Agree,Disagree,Yes", "Disagree,Neutral,Agree,No"]
YES_NO = [f"{a},{b}" for a in ("Yes", "No") for b in ("Yes", "No")] * 5
NUMBERED = [f"{100 + n},{row}" for n, row in enumerate(YES_NO)]
CODED = [f"R{n:02d},{n % 7 + 15},{n % 5 + 18}" for n in range(20)]


@pytest.mark.parametrize(
    ("lines", "n_rows", "names"),
    [
        (["a,b,c,d", *LIKERT * 5, "Not at all sure,,,", "Agree,Agree,,", *LIKERT * 9], 30, "abcd"),
        (["a,b,c,d", *LIKERT * 5, "Prefer not to say,,,"], 11, "abcd"),
        (["a,b,c,d", *LIKERT * 5, "Average,Agree,Agree,No"], 11, "abcd"),
        (["id,a,b", "A1,Agree,Yes", "A2,Neutral,No", "", "A3,Disagree,"], 3, "ab"),
        (["id,a,b", "A1,Neutral,No", *(f"A{n},Agree,Yes" for n in range(2, 12))], 11, "ab"),
        (["id,a,b", *(f"{n},{n % 3},{n % 4}" for n in range(20)), "20,refused,skip"], 21, "ab"),
        (["n", "1", "2", "1", "0", "3", "7"], 6, "n"),
        (["id,a,b", ",Response,Response", *NUMBERED], 20, "ab"),
        (["a,b", "Do you smoke?,Do you drink?", *YES_NO], 20, "ab"),
        (["id,Habits,", ",smoke,drink", *NUMBERED], 20, ["Habits: smoke", "Habits: drink"]),
        (["Project,Staff,Spring", "Author,Ann,Paris", "", "id,a,b", *CODED], 20, "ab"),
        (["id,a,b", *CODED, "合計,400,410"], 20, "ab"),
        (["id,a,b", *CODED, "Total,400,410", "Mean,20.1,20.5"], 20, "ab"),
        (["id,a,b", *CODED, "", "Exported 2024-01-05"], 20, "ab"),
        (["id,a,b", *CODED, "", "item,2022,2023", "a,3,4"], 20, "ab"),
        (["id,a,b", *NUMBERED, "", "Yes,10,10", "No,10,10"], 20, "ab"),
        (["a,b", *YES_NO, "10,10"], 20, "ab"),
        (["a,b", *["1,0", "0,1", "1,1"] * 10, "20,20", "", "Source: survey"], 30, "ab"),
        (["a,b,,Mean a,3.1", *YES_NO[:1], "Yes,No,,Mean b,2.2", *YES_NO[2:]], 20, "ab"),
        (["a,b", *YES_NO, "Confidential"], 20, "ab"),
        (["a,b,c", *(f"{row},Yes" for row in YES_NO), "", "Yes,20,19", "No,20,21"], 20, "abc"),
        (["a,n", "yes,50", "no,20", "yes,10", ",80"], 3, "an"),
        (["id,a,b", ",Response,Yes", *NUMBERED], 20, "ab"),
        (YES_NO, 20, "01"),
        (["a b", *["0 1", "1 0"] * 5], 10, "ab"),
    ],
)  # fmt: skip
def test_where_the_data_begins_and_ends(file, lines, n_rows, names):
    schema, table, _ = read(file(lines))
    assert ([column.name for column in schema.columns], len(table)) == (list(names), n_rows)


def test_a_note_amid_the_data_never_ends_it(file):
    with pytest.raises(InputError, match="row 22 looks like a note"):
        read(file(["a,b", *YES_NO, "Note: wave 2 follows", "Yes,", *YES_NO]))


@pytest.mark.parametrize(
    ("values", "levels"),
    [
        (["F", "N"], ("F", "N")),
        (["F", "T", "true"], ("F", "T")),
        (["Cat", "Cat", "cat.", "Dog"], ("Cat", "Dog")),
        (["N", "F", "T"], ("F", "N", "T")),
        (["Y", "N", "T"], ("N", "T", "Y")),
        (["Y", "N", "T", "F"], ("F", "T")),
        (["１", "2", "3", "1", "1"], ("1", "2", "3")),
    ],
)
def test_levels_are_neither_merged_nor_invented(file, values, levels):
    lines = ["q,other", *(f"{value},1" for value in values * 4)]
    assert read(file(lines))[0].columns[0].levels == levels


def test_measurements_in_small_files_are_not_identifiers(file, tmp_path):
    for month in range(12):
        file(["age", *map(str, RNG.choice(range(20, 60), 6, replace=False))], f"{month}.csv")
    assert read(tmp_path)[0].columns[0].name == "age"


def test_missing_codes_are_gaps(file):
    path = file([*LINES, "161,Refused,refused,99,99.0,REFUSED"])
    assert np.isnan(read(path, missing=[99, "refused"])[1].numbers()[-1]).all()


def test_identifiers_and_free_text_are_not_items():
    extras = SURVEY.assign(
        respondent=RNG.permutation(60) * 977,
        comment=[f"I would say {n} things" if n % 4 == 0 else None for n in range(60)],
        code=[f"R{n}" for n in range(60)],
        number=RNG.permutation(60),
        when=pd.date_range("2024-01-01", periods=60),
    )
    for family in (None, "categorical"):
        schema, _, notes = read(extras.drop(columns="height"), family)
        assert [column.name for column in schema.columns] == ["smoker", "pets", "mood", "visits"]
        assert all(
            f"'{name}'" in notes for name in ("respondent", "comment", "code", "number", "when")
        )
    assert read(extras, "poisson", columns=["number"])[0].columns[0].name == "number"


@pytest.mark.parametrize(
    ("row", "family", "message"),
    [
        ("7,Yes,Cat,0,-3,170", "poisson", "row 5, column 'visits': '-3' is a negative count; add"),
        ("7,Yes,Cat,0,2.5,170", "poisson", "row 5, column 'visits': '2.5' .* data.rounding"),
        ("7,Yes,Cat,0,lots,170", "auto", "row 5, column 'visits': 'lots' .* data.missing"),
        ("7,Maybe,Cat,0,3,170", "poisson", "row 5, column 'smoker': 'Maybe' .* categorical"),
        ("7,Yes,Cat, dog,0,3,170", "auto", "row 5, .* past the last column"),
        ("7,Yes,Cat,#DIV/0!,3,170", "auto", "row 5, column 'mood': '#DIV/0!' is a failed formula"),
        ("Subtotal,,,,12,", "poisson", "row 5 looks like a note.*data.last_row"),
        ('7,Yes,"Cat,0,3,170', "poisson", "line 5 opens a quote"),
    ],
)
def test_a_bad_cell_is_named(file, row, family, message):
    path = file(["Title", *LINES[:3], row, *LINES[3:]])
    with pytest.raises(InputError, match=f"survey.csv.*({message})"):
        read(path, {"visits": family, "smoker": "bernoulli"})


@pytest.mark.parametrize(
    ("content", "name", "options", "message"),
    [
        (
            "q,n\na,1\nb,1.5\n",
            "a.csv",
            {"frequency": "n"},
            "row 3, column 'n': '1.5' is not a freq",
        ),
        ("q,n\na,1\nb,\n", "a.csv", {"frequency": "n"}, "row 3, column 'n'"),
        ("q;n\n827;1\n1.704;2\n9;2", "a.csv", {}, "'1.704' could be thousands.*data.decimal"),
        ("0,1\n1,1\n0,0\n1,0", "a.csv", {}, "could be a header or data; set data.header_row"),
        (CSV, "a.csv", {"columns": ["smokr"]}, "did you mean 'smoker'"),
        ("", "a.csv", {}, "is empty"),
        ("q,n\n", "a.csv", {}, "no data rows"),
        (CSV, "a.xlsx", {}, "damaged"),
        (CSV, "a.parquet", {}, "a.parquet can't be read"),
        (CSV, "a.npy", {}, "a.npy can't be read"),
        (CSV, "a.sas7bdat", {}, "save it as CSV"),
        (CSV, "a.sav", {}, "a.sav can't be read"),
        (CSV, "a.dta", {}, "a.dta can't be read"),
        (workbook(), "a.xlsx", {"sheet": "Shet"}, "did you mean 'Sheet'"),
        (b"\0\0\x08\x01\0\0\0\x09ab", "a-ubyte", {}, "cut short"),
        (b"\0\0\x08\x02" + b"\xff" * 8, "a-ubyte", {}, "the limit"),
    ],
    ids=range(16),
)
def test_a_bad_file_is_refused(file, content, name, options, message):
    with pytest.raises(InputError, match=message):
        read(file(content, name), **options)


def test_a_zip_past_the_limit_is_refused(tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.csv", CSV)
    monkeypatch.setattr("mixzoo.data.readers.files.MAX_UNPACKED", 1000)
    with pytest.raises(InputError, match="unpacks to more than"):
        read(tmp_path / "a.zip")


def test_idx_images_with_a_threshold(file):
    header = b"\0\0\x08\x03" + np.array([3, 1, 2], ">u4").tobytes()
    images = file(gzip.compress(header + bytes([0, 50, 49, 255, 60, 60])), "x-idx3-ubyte.gz")
    labels = file(b"\0\0\x08\x01\0\0\0\x03" + bytes([7, 1, 2]), "y-idx1-ubyte")
    schema, table, _ = read(images, threshold=50, labels_path=labels, digits=[2, 7])
    assert (schema.image_shape, table.numbers().tolist()) == ((1, 2), [[0, 1], [1, 1]])


@pytest.mark.parametrize(
    "spelling", ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y %H:%M", "%d %b %Y", '"%B %d, %Y"']
)
def test_dates_become_weekdays(file, spelling):
    days = pd.date_range("2016-04-01", periods=20)
    sheet = Source(file(["day,n", *(f"{day:{spelling}},1" for day in days)])).first
    assert list(label_groups(sheet, "day")) == list(days.day_name())


def test_ambiguous_dates_are_not_guessed(file):
    sheet = Source(file(["day,n", "01/02/2024,1", "03/02/2024,1"])).first
    with pytest.raises(InputError, match=r"data\.day_first"):
        label_groups(sheet, "day")
    sheet.options = sheet.options.model_copy(update={"day_first": True})
    assert list(label_groups(sheet, "day")) == ["Thursday", "Saturday"]
