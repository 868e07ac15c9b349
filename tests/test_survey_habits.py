"""Tick boxes, multi-select cells, ordered scales, and numbers as people write them."""

import numpy as np
import pandas as pd
import pytest
from reading import (
    AGREEMENT,
    ITEMS,
    TICKS,
    WORDED,
    assert_reads_as,
    column_of,
    encoded,
    listed,
    read,
)

from mixzoo import DataWarning, InputError, Mixture, compare, load, report

OPTIONS = TICKS.add_prefix("travel: ")


@pytest.mark.parametrize("tick", [TICKS.columns, "x", "Yes", 1, "✓", [1, 2, 3], "Chosen"])
@pytest.mark.parametrize("blank", ["", "NA", "-"])
def test_a_blank_box_is_a_no(file, tick, blank):
    boxes = pd.DataFrame(np.where(TICKS, np.array(tick, object), blank), columns=TICKS.columns)
    assert_reads_as(file(ITEMS.join(boxes).to_csv(index=False)), (ITEMS - 1).join(TICKS))


def test_a_file_of_boxes_alone_keeps_who_ticked_none(file):
    boxes = pd.DataFrame(np.where(TICKS, TICKS.columns, ""), columns=TICKS.columns)
    ticked = np.flatnonzero(TICKS.any(axis=1))
    assert len(ticked) < len(TICKS) - 5
    rows = slice(ticked[-1] + 1)
    assert_reads_as(file(boxes[rows].to_csv(index=False)), TICKS[rows])


def test_gaps_that_are_no_unticked_boxes():
    agreed = np.where(np.arange(80) % 20, "Yes", None)
    assert encoded(ITEMS.assign(consent=agreed)).consent.isna().sum() == 4
    boxes = ITEMS.assign(bus=np.where(TICKS.Bus, 1, np.nan))
    assert encoded(boxes.to_numpy())["4"].isna().sum() == (~TICKS.Bus).sum()
    assert encoded(boxes, tick_boxes=[]).bus.isna().sum() == (~TICKS.Bus).sum()
    assert encoded(ITEMS.assign(consent=agreed), tick_boxes="consent").consent.sum() == 76
    boxes.loc[:3, "bus"] = 999
    assert encoded(boxes).bus.isna().tolist() == [True] * 4 + [False] * 76


@pytest.mark.parametrize("separator", [";", "; ", "|", ",", ", ", " ", "\n"])
@pytest.mark.parametrize("family", [None, "categorical"])
def test_each_listed_option_is_an_item(file, separator, family):
    path = file(ITEMS.assign(travel=listed(TICKS, separator)).to_csv(index=False))
    assert_reads_as(path, (ITEMS - 1).join(OPTIONS), family)


@pytest.mark.parametrize(
    "names",
    [["1", "2", "3"], ["Bike", "Bus (local, express)", "Car"], ["A", "B", "Car, as driver"]],
)
def test_options_may_be_codes_or_hold_commas(file, names):
    ticks = TICKS.set_axis(names, axis=1)
    path = file(ITEMS.assign(travel=listed(ticks, ",")).to_csv(index=False))
    expected = ticks.add_prefix("travel: ")
    assert_reads_as(path, (ITEMS - 1).join(expected))


def test_a_column_of_lists_is_a_multi_select(tmp_path):
    frame = ITEMS.assign(travel=[list(TICKS.columns[row]) for row in TICKS.to_numpy()])
    frame.to_csv(tmp_path / "a.csv", index=False)
    frame = frame.assign(
        vector=list(np.random.default_rng(0).random((80, 3))), extra=[{"a": n} for n in range(80)]
    )
    frame.to_parquet(tmp_path / "a.parquet")
    arrow = pd.read_parquet(tmp_path / "a.parquet", dtype_backend="pyarrow")
    for data in (frame, arrow, tmp_path / "a.parquet", tmp_path / "a.csv"):
        assert_reads_as(data, (ITEMS - 1).join(OPTIONS))


def test_an_option_written_in_is_no_item():
    frame = ITEMS.assign(travel=listed(TICKS))
    frame.loc[frame.travel.first_valid_index(), "travel"] += ";My horse"
    assert_reads_as(frame, (ITEMS - 1).join(OPTIONS))
    assert "only one row gives: 'My horse' in 'travel'" in read(frame)[2]


@pytest.mark.parametrize(
    "answers",
    [
        ["Yes, often", "Yes, sometimes", "No, never", "No"],
        ["Yes", "Yes, often", "No", "No, never"],
        ["Portland, OR", "Salem, OR", "Portland, ME"],
        ["Married, kids", "Married, no kids", "Single, kids", "Single, no kids"],
        ["Upper", "Upper middle", "Middle", "Lower middle", "Lower"],
        ["(0, 10]", "(10, 20]", "(20, 30]"],
    ],
)
def test_a_comma_in_an_answer_splits_nothing(answers):
    assert set(column_of(answers * 9).levels) == set(answers)


def test_splitting_can_be_overridden():
    frame = ITEMS.assign(travel=listed(TICKS))
    for settings in ({"multi_select": {}}, {"family": {"travel": "categorical"}}):
        assert len(read(frame, **settings)[0].columns[-1].levels) == 7
    assert_reads_as(
        ITEMS.assign(travel=listed(TICKS, "/")),
        (ITEMS - 1).join(OPTIONS),
        multi_select={"travel": "/"},
    )


SCALES = [
    "Strongly disagree|Disagree|Somewhat disagree|Neither agree nor disagree"
    "|Somewhat agree|Agree|Strongly agree|Don't know",
    "Disagree strongly|Disagree a little|Neutral|Agree a little|Agree strongly",
    "Disagree|Agree",
    "Very dissatisfied|Dissatisfied|Neutral|Satisfied|Very satisfied",
    "Extremely unlikely|Somewhat unlikely|Neither likely nor unlikely"
    "|Somewhat likely|Extremely likely",
    "Not at all important|Slightly important|Moderately important"
    "|Very important|Extremely important",
    "Not at all worried|Not very worried|Somewhat worried|Very worried",
    "Strongly oppose|Oppose|Support|Strongly support",
    "Definitely not|Probably not|Might or might not|Probably yes|Definitely yes",
    "Never|Rarely|Sometimes|Often|Very often|Always|Prefer not to say",
    "Never|Sometimes|About half the time|Most of the time|Always",
    "Never|Less than once a month|Monthly|2-3 times a month|Once a week|Several times a week|Daily",
    "Not at all|Several days|More than half the days|Nearly every day",
    "Not at all|A little|Somewhat|Quite a bit|Very much",
    "Poor|Fair|Good|Very good|Excellent",
    "Low|Medium|High",
    "Under 18|18-24|25-34|35+",
    "Less than $5,000|$5,000 to $9,999|$10,000 to $49,999|$50,000 or more",
    "(-inf, -5.0]|(-5.0, -0.5]|(-0.5, 10.0]|(10.0, inf]",
    "0%|25%|50%|100%",
]  # fmt: skip


@pytest.mark.parametrize("scale", SCALES)
def test_a_scale_keeps_its_order(scale):
    levels = scale.split("|")
    column = column_of(np.random.default_rng(0).permutation(levels * 9))
    assert (list(column.levels), column.ordered) == (levels, True)
    if len(levels) > 3:
        assert list(column_of(levels[:1] * 9 + levels[2:] * 9).levels) == levels[:1] + levels[2:]


@pytest.mark.parametrize("answers", ["Cat|Dog|Other", "Retail|Union", "1 week|2 days|3 months"])
def test_other_answers_claim_no_order(answers):
    assert not column_of(answers.split("|") * 9).ordered


def test_an_order_from_pandas_or_the_user_is_kept(tmp_path):
    sizes = pd.Categorical(
        ["Tall", "Venti", "Grande"] * 9, ["Short", "Tall", "Grande", "Venti"], True
    )
    pd.DataFrame({"q": sizes}).to_parquet(tmp_path / "a.parquet")
    assert read(tmp_path / "a.parquet")[0].columns[0].levels == ("Tall", "Grande", "Venti")
    assert column_of(sizes).levels == ("Tall", "Grande", "Venti")
    bins = pd.cut(np.linspace(-30, 200, 90), [-40, -5, 5, 20, 100, 200])
    assert column_of(bins).levels == tuple(map(str, bins.categories))
    given = {"q": ["Venti", "grande", "Tall"]}
    assert column_of(list(sizes), levels=given).levels == tuple(given["q"])
    with pytest.raises(InputError, match=r"'Tall' is not one of .* data\.levels"):
        read(pd.DataFrame({"q": sizes}), levels={"q": ["Venti", "Grande"]})


@pytest.mark.filterwarnings("ignore::mixzoo.FitWarning")
@pytest.mark.parametrize("method", ["em", "svi"])
def test_habits_reach_tables_figures_samples_and_saved_models(method, tmp_path):
    frame = WORDED.assign(travel=listed(TICKS), tea=np.where(TICKS.Car, "Tea", None))
    with pytest.warns(DataWarning, match="tick boxes|multi-select"):
        Mixture(method=method, n_init=2, random_state=0).fit(frame).save(tmp_path / "model")
    model = load(tmp_path / "model")
    assert model.parameters_.query("column == 'q1' and component == 0").level.tolist() == AGREEMENT
    words = [" ".join(text.get_text().split()) for text in report.plot_answers(model).texts]
    assert [text for text in words if text in AGREEMENT][:5] == AGREEMENT
    assert list(model.feature_names_in_) == list(frame)
    drawn = model.sample(300, random_state=0)[0]
    assert (list(drawn), list(drawn.q1.cat.categories)) == (list(frame), AGREEMENT)
    assert set(drawn.travel.dropna()) == set(frame.travel.dropna())
    assert model.score(drawn) == pytest.approx(model.score(frame), abs=1)
    confusion = compare(model, model, frame, labels=WORDED.q2).confusions
    assert list(next(iter(confusion.values())).table.index) == AGREEMENT


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["45%", "7.5 %", "-3%", "100%"], [0.45, 0.075, -0.03, 1]),
        (["$1,200.00", "$3", "-$4.50", "($1,000.25)"], [1200, 3, -4.5, -1000.25]),
        (["$1,200", "$13,000", "$45", "$(7)"], [1200, 13000, 45, -7]),
        (["1.200,50 €", "3,00 €", "-4,5€", "12 €"], [1200.5, 3, -4.5, 12]),
        ([" $1,200.00 ", " $-   ", " $(3.50)", " $7.25 "], [1200, 0, -3.5, 7.25]),
        (["(4.5)", "3.25", "(1,000.5)", "7"], [-4.5, 3.25, -1000.5, 7]),
    ],
)
def test_money_percentages_and_brackets_are_numbers(file, cells, numbers):
    frame = pd.DataFrame({"amount": cells, "q": [1, 2, 1, 2]})
    for data in (frame, file(frame.to_csv(index=False))):
        assert read(data)[0].columns[0].family == "gaussian"
        assert encoded(data).amount.tolist() == pytest.approx(numbers)


@pytest.mark.parametrize("cells", [["$5.5", "$7", "€6.1"], ["45%", "50.5%", "60"]])
def test_two_units_in_a_column_are_refused(cells):
    with pytest.raises(InputError, match=f"row 2, column 'a': '{cells[2]}' is not in"):
        read(pd.DataFrame({"a": cells}))
