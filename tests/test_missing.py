"""Which values are gaps, and which are answers."""

import numpy as np
import pandas as pd
import pytest
from reading import GAPPED, ITEMS, WORDED, assert_reads_as, column_of, encoded, read

from mixzoo import InputError

RNG = np.random.default_rng(0)
AGES, COUNTS = RNG.integers(18, 91, 400), RNG.negative_binomial(2, 0.2, 400)
SCALE = RNG.integers(1, 6, 400)


@pytest.mark.parametrize(
    "code", ["9", "99", "98", "9999", "-1", "-9", "-99", "-999.0", "?", "-", "--", "*", "Refused"]
)
@pytest.mark.parametrize("family", [None, "categorical"])
def test_a_code_that_stands_apart_is_a_gap(file, code, family):
    path = file(GAPPED.to_csv(index=False, na_rep=code))
    assert_reads_as(path, GAPPED - 1, family)
    assert "as missing" in read(path)[2]


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
@pytest.mark.parametrize("code", [9999, -99])
def test_codes_in_an_array_with_a_named_family(family, code):
    array = GAPPED.fillna(code).to_numpy(int)
    assert_reads_as(array, GAPPED.set_axis(list("0123"), axis=1), family)


@pytest.mark.parametrize(
    ("values", "codes"),
    [
        (AGES, [999] * 9),
        (AGES, [-9]),
        (AGES, [-1, -1, -1, -8]),
        (COUNTS, [9999]),
        (COUNTS, [-1] * 20),
        (SCALE, [8, 9] * 6),
        (SCALE, [97, 98, 99]),
        (SCALE, [-9, -8, -1, 99]),
        (SCALE - 3, [9] * 8),
        (SCALE - 3, [-9] * 8),
        (SCALE % 2, [9] * 8),
        (SCALE % 2 + 1, [7, 9, 9]),
        (SCALE * 0, [9999] * 3),
        (RNG.integers(1, 51, 600), [99] * 9),
        (RNG.normal(0, 1, 400), [-999]),
        (RNG.normal(26, 5, 400).round(1), [99.9] * 4),
        (RNG.lognormal(10, 0.6, 6000).round(), [999999] * 30 + [-9] * 5),
    ],
)
def test_codes_among_other_values(values, codes):
    column = column_of(RNG.permutation([*values, *codes]))
    assert set(map(float, column.missing)) == set(codes)
    assert column.family == column_of(values).family


@pytest.mark.parametrize(
    "values",
    [
        [*AGES, 99],
        [*AGES, 97, 98, 99, 99, 99],
        [*COUNTS, 99],
        [*RNG.poisson(1, 400), 9],
        [0, 1, 3, 47, 99] * 9,
        RNG.integers(1, 10, 400),
        RNG.integers(0, 100, 400),
        [1, 2, 8, 9] * 20,
        [-1, 0, 1] * 9,
        [-1, 1] * 9,
        [-3, -2, -1, 1, 2, 3] * 9,
        RNG.normal(12, 6, 400).round(),
        [5, 9.99, 20, 99, 150, 999, 1200] * 4,
        ["+", "-"] * 9,
        ["-", "+", "++", "trace"] * 9,
        ["*", "**", "***", "****", "*****"] * 9,
        ["$9.99", "$19.99", "$29.99", "$99.99"] * 9,
        ["Agree", "Disagree", "Don't know"] * 9,
    ],
)
def test_what_only_looks_like_a_code_is_an_answer(values):
    assert column_of(values).missing == ()


@pytest.mark.parametrize("seed", range(4))
def test_ordinary_numbers_lose_no_value(seed):
    rng, size = np.random.default_rng(seed), [30, 100, 1000, 5000][seed]
    frame = pd.DataFrame(
        {f"p{rate}": rng.poisson(rate, size) for rate in (0.5, 2, 4, 70)}
        | {f"n{mean}": rng.negative_binomial(1, 1 / (1 + mean), size) for mean in (1, 5, 20, 200)}
        | {f"g{mean}": rng.normal(mean, 4, size).round() for mean in (-5, 0, 8, 85)}
    )
    assert encoded(frame).notna().all(axis=None)


def test_every_guess_can_be_overridden(file):
    path = file(GAPPED.to_csv(index=False, na_rep="99"))
    gaps = GAPPED.isna().sum()
    assert not encoded(path, "categorical", valid=99).isna().any(axis=None)
    for options in (
        {"valid": {"Q1": 99}},
        {"missing": {"q1": []}},
        {"missing": 99, "valid": {"q1": 99}},
    ):
        assert encoded(path, **options).isna().sum().tolist() == [0, *gaps[1:]]
    assert encoded(ITEMS, missing={"q2": 5}).isna().sum().tolist() == [
        0,
        (ITEMS.q2 == 5).sum(),
        0,
        0,
    ]
    with pytest.raises(InputError, match="no column 'q9'"):
        read(path, valid={"q9": 99})


def test_na_can_be_a_region(file):
    path = file(ITEMS.assign(region=["Europe", "NA", "Asia", "NA"] * 20).to_csv(index=False))
    assert (
        "Read 'NA' as missing: 40 in 'region'. If it is an answer, set data.valid" in read(path)[2]
    )
    for options in ({"valid": "NA"}, {"levels": {"region": ["Asia", "Europe", "NA"]}}):
        assert encoded(path, **options).region.tolist() == [1, 2, 0, 2] * 20


def test_infinity_is_no_level():
    with pytest.raises(InputError, match="row 400, column 'q': 'inf'"):
        column_of([*SCALE, np.inf])


def test_an_amount_that_few_were_asked_for():
    column = column_of([*AGES[:100], *["Not applicable"] * 300])
    assert (column.kind, column.missing) == ("count", ("Not applicable",))


def test_marks_among_words_are_gaps():
    assert_reads_as(WORDED.mask(GAPPED.isna(), "?"), GAPPED - 1)


@pytest.mark.parametrize("word", ["about 3", "three", "2-3", "x"])
@pytest.mark.parametrize("family", [None, "categorical", {"q2": "categorical"}])
def test_a_stray_word_is_never_a_level(file, word, family):
    frame = ITEMS.astype(object)
    frame.loc[[7, 30], "q2"] = word
    path = file(frame.to_csv(index=False))
    with pytest.raises(
        InputError, match=f"row 9, column 'q2': '{word}' .*data.missing or data.valid"
    ):
        read(path, family)
    assert encoded(path, family, missing=word).q2.isna().sum() == 2
    assert word in read(path, family, valid=word)[0].columns[1].levels


@pytest.mark.parametrize(
    "levels",
    [
        ("0", "1", "2", "3+"),
        ("None", "1", "2", "3", "4 or more"),
        ("Strongly disagree", "2", "3", "4", "Strongly agree"),
        ("1 - Not at all", "2", "3", "4", "5 - Very much"),
    ],
)
def test_words_may_end_a_numbered_scale(levels):
    assert column_of([*levels, *levels[1:-1] * 20]).levels == levels


@pytest.mark.parametrize("code", ["-99", "9999"])
def test_codes_among_words_are_gaps(file, code):
    frame = WORDED.assign(q4=np.where(ITEMS.q4 > 3, "Yes", "No")).mask(GAPPED.isna(), code)
    frame["Q4_3_TEXT"] = [code] * 78 + ["my horse", "on foot"]
    expected = (GAPPED - 1).assign(q4=(GAPPED.q4 > 3).astype("Int64"))
    assert_reads_as(file(frame.to_csv(index=False)), expected)


def test_a_spike_of_nines_amid_incomes_is_a_code():
    incomes = RNG.lognormal(10.5, 0.7, 500).round(-2)
    assert column_of([*incomes, *[99999] * 40]).missing == ("99999",)
