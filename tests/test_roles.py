"""Which columns are items, and of which family."""

import numpy as np
import pandas as pd
import pytest
from planted import planted
from reading import ITEMS, TICKS, WORDED, assert_reads_as, column_of, encoded, read

from mixzoo import InputError, inspect, select

RNG = np.random.default_rng(0)
METADATA = {
    "Qualtrics": "StartDate,Status,IPAddress,Progress,Duration (in seconds),Finished,ResponseId,"
    "LocationLatitude,DistributionChannel,UserLanguage,Q_RecaptchaScore,Q5_First Click,Q1_DO_2",
    "LimeSurvey": "id,submitdate,lastpage,startlanguage,seed,interviewtime,groupTime12,q1Time",
    "LimeSurvey ": "Response ID,Date submitted,Last page,Start language,Seed,Total time",
    "SurveyMonkey": "Respondent ID,Collector ID,Start Date,IP Address,First Name,Custom Data 1",
    "SurveyMonkey ": "respondent_id,collector_id,date_created,email_address,custom_1",
    "REDCap": "record_id,redcap_event_name,redcap_repeat_instance,mood_timestamp,mood_complete",
    "REDCap ": "Record ID,Event Name,Survey Timestamp,Complete?",
}


@pytest.mark.parametrize("tool", METADATA)
def test_export_metadata_is_left_out_whatever_it_holds(tool):
    names = METADATA[tool].split(",")
    frame = pd.DataFrame(RNG.integers(3, size=(80, len(names))), columns=names).join(ITEMS)
    assert_reads_as(frame, ITEMS - 1)
    assert set(inspect(frame).table.why[names]) == {f"{tool.strip()} metadata"}
    assert list(encoded(frame, {names[1]: "auto"})) == [names[1], *ITEMS]


def test_questions_may_share_a_name_with_metadata():
    names = ["Status", "Progress", "Finished", "seed", "course_complete", "What do you do?"]
    frame = pd.DataFrame(RNG.integers(3, size=(80, len(names))), columns=names)
    assert list(encoded(frame)) == names
    assert list(encoded(frame.iloc[:, 3:].assign(ResponseId=1, Status=1, Progress=1))) == names[3:]


def test_qualtrics_headers_give_the_questions(file):
    header = [
        "ResponseId,Status,Progress,q1,q2,q3,q4",
        "Response ID,Response Type,Progress,Is it good?,B?,C?,D?",
    ]
    ids = ",".join(f'"{{""ImportId"":""{n}""}}"' for n in range(7))
    rows = [f"R_{n:x},0,100,{line}" for n, line in enumerate(ITEMS.to_csv(index=False).split()[1:])]
    assert_reads_as(file([*header, ids, *rows]), ITEMS - 1)
    one = inspect(file([*header, ids, rows[0]]))
    assert (one.n_rows, one.table.question["q1"]) == (1, "Is it good?")
    old = ["V1,V2,V3,q1,q2,q3,q4", "ResponseID,Status,Finished,Is it good?,B?,C?,D?"]
    assert_reads_as(file([*old, *rows]), ITEMS - 1)


def test_a_surveymonkey_export(file):
    lines = [
        "Respondent ID,Collector ID,Start Date,How do you travel?,,,,Rate these,,Happy?",
        ",,,Bike,Bus,Car,Other (please specify),Price,Speed,Response",
    ]
    for n, (ticks, words) in enumerate(zip(TICKS.to_numpy(), WORDED.to_numpy(), strict=True)):
        other = {5: "On foot", 9: "My horse", 40: "on foot"}.get(n, "")
        cells = [
            1140000 - 7 * n,
            4401,
            "2026-03-01",
            *np.where(ticks, TICKS.columns, ""),
            other,
            *words[:3],
        ]
        lines.append(",".join(map(str, cells)))
    names = {"q1": "Rate these: Price", "q2": "Rate these: Speed", "q3": "Happy?"}
    expected = TICKS.add_prefix("How do you travel?: ").join(
        (ITEMS[list(names)] - 1).rename(columns=names)
    )
    assert_reads_as(file(lines), expected)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("Unnamed: 0", RNG.permutation(900)[:80]),
        ("rownames", RNG.permutation(900)[:80]),
        ("row.names", RNG.normal(size=80)),
        ("...1", RNG.permutation(900)[:80]),
        ("ref", [f"{n:06d}" for n in RNG.permutation(90000)[:80]]),
        ("code", RNG.permutation(90000)[:80]),
        ("phone", RNG.integers(2 * 10**9, 9 * 10**9, 80)),
        ("weight", RNG.lognormal(0, 0.3, 80).round(2)),
        ("WEIGHT", RNG.lognormal(9, 0.3, 80).round()),
        ("wt", RNG.choice([0.8, 1.0, 1.3], 80)),
        ("sampling_weight", RNG.normal(70, 9, 80).round()),
        ("pspwght", RNG.lognormal(0, 0.3, 80)),
        ("wt_final", RNG.lognormal(0, 0.3, 80).round(2)),
        ("_LLCPWT", RNG.lognormal(6, 1, 80)),
        ("psu", RNG.integers(1, 3, 80)),
    ],
)
@pytest.mark.parametrize("family", [None, "categorical"])
def test_row_names_ids_and_weights_are_no_items(file, name, values, family):
    path = file(ITEMS.assign(**{name: values}).to_csv(index=False))
    assert_reads_as(path, ITEMS - 1, family)
    assert repr(name) in read(path)[2]
    assert list(encoded(path, columns=[name])) == [name]


def test_what_bodies_weigh_and_how_many_cars_are_items():
    assert column_of(RNG.normal(75, 14, 80).round(1), "weight").family == "gaussian"
    assert "Weight" in encoded(ITEMS.assign(Weight=RNG.lognormal(6, 1, 80), length=ITEMS.q1 / 3))
    assert column_of(RNG.poisson(40, 300), "No. of cars").family == "poisson"


@pytest.mark.parametrize(
    "name", ["Spend last month", "income_month", "Minutes at the site", "wellbeing_index"]
)
def test_amounts_whose_names_end_like_those_of_codes(name):
    assert column_of(RNG.negative_binomial(2, 0.01, 200), name).kind == "count"


def test_redcap_is_known_without_its_record_id():
    frame = ITEMS.assign(phq_complete=RNG.integers(3, size=80))
    frame.insert(0, "study_id", range(80))
    assert_reads_as(frame, ITEMS - 1)


def test_a_table_of_patterns_is_not_read_without_its_frequencies():
    patterns = ITEMS[["q1", "q2"]].value_counts().mul(9).rename("Freq").reset_index()
    with pytest.raises(InputError, match=r"'Freq' looks like .* data\.frequency"):
        read(patterns)
    assert inspect(patterns, frequency="Freq").n_rows == 720


@pytest.mark.parametrize("name", [None, "day"])
def test_the_index_in_a_parquet_file_is_no_item(tmp_path, name):
    ITEMS.set_axis(pd.Index(RNG.integers(5, size=80), name=name)).to_parquet(tmp_path / "a.parquet")
    assert_reads_as(tmp_path / "a.parquet", ITEMS - 1)
    if name:
        assert inspect(tmp_path / "a.parquet", id=name).table.role[name] == "id"


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("size", [200, 3000])
def test_codes_are_told_from_counts(seed, size):
    rng = np.random.default_rng(seed)
    z = rng.integers(2, size=size)
    codes = {
        "x12": rng.integers(1, 13, size),
        "x50": rng.integers(1, 51, size),
        "x0": rng.integers(0, 16, size),
        "uneven": rng.choice(12, size, p=rng.dirichlet([4] * 12)) + 1,
        "region": np.minimum(rng.geometric(0.15, size), 20),
        "home_state": rng.choice(np.arange(101, 140, 2), size),
    }
    counts = {
        "a": rng.poisson(np.array([2, 14])[z]),
        "b": rng.poisson(np.array([6, 25])[z]),
        "c": rng.negative_binomial(1, 0.1, size),
        "d": 1 + rng.negative_binomial(2, 0.2, size),
        "e": rng.choice([0, 1, 3, 47], size),
        "f": rng.choice([1, 2, 5, 19, 47], size, p=[0.5, 0.2, 0.1, 0.1, 0.1]),
    }
    kinds = {c.name: c.kind for c in read(pd.DataFrame(codes | counts))[0].columns}
    assert kinds == dict.fromkeys(codes, "choice") | dict.fromkeys(counts, "count")


@pytest.mark.parametrize("values", [[0, 25, 50, 75, 100], [1, 2, 3, 4, 5, 55], [11, 12, 21, 22]])
def test_a_few_numbers_on_a_grid_are_answers(values):
    assert column_of(values * 9).family == "categorical"


@pytest.mark.filterwarnings("ignore::mixzoo.FitWarning")
def test_codes_invent_no_clusters():
    data = planted("bernoulli", 1500).assign(
        area=RNG.integers(1, 13, 1500), home=RNG.integers(1, 51, 1500)
    )
    assert select(data, "1-4", methods="em", n_init=4, random_state=0).n_components == 2
