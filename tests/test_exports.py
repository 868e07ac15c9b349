"""One survey as tools and people save it: every line of the shared EXPECTED.tsv."""

import re

import numpy as np
import pandas as pd
import pytest
from reading import encoded, read

from mixzoo import InputError, Mixture, inspect


@pytest.fixture
def exports(shared):
    return shared / "exports"


def test_every_file_has_its_rows_columns_and_values(exports):
    expected = pd.read_csv(exports / "EXPECTED.tsv", sep="\t", keep_default_na=False)
    assert len(expected) >= 26
    for name, n_rows, columns, also in expected.itertuples(index=False):
        plan = inspect(exports / name)
        names = [column.name for column in plan.schema.columns]
        if columns.endswith("unnamed"):
            columns = " ".join(map(str, range(int(columns[0]))))
        elif "each of four options" in columns:
            names, columns = (
                [n.removeprefix("transport: ") for n in names],
                "q1 q2 Bike Bus Car Train",
            )
        assert (name, plan.n_rows, names) == (name, n_rows, columns.split())
        if twin := re.search(r"equals (\S+)", also):
            np.testing.assert_array_equal(encoded(exports / name), encoded(exports / twin[1]), name)


def test_what_else_is_expected_of_them(exports):
    def table(name, **options):
        return inspect(exports / name, **options).table

    clean, ticks = encoded(exports / "clean.csv"), encoded(exports / "tick_boxes.csv")
    votes, gapped = (
        encoded(exports / "no_header_votes.data"),
        encoded(exports / "clean_with_gaps.csv"),
    )
    assert set(table("no_header_votes.data").family) == {"bernoulli"}
    np.testing.assert_array_equal(votes.isna(), gapped.isna())
    np.testing.assert_array_equal(encoded(exports / "no_header_mixed.csv").iloc[:, :5], clean)
    np.testing.assert_array_equal(encoded(exports / "likert_words.csv"), clean)
    assert "data.frequency" in read(exports / "weight_column.csv")[2]
    assert table("letter_codes.csv").levels["mbti"] == ["F", "N", "T"]
    assert table("region_na.csv").missing["region"] == 20
    assert table("region_na.csv", valid="NA").levels["region"] == ["APAC", "EU", "NA"]
    assert encoded(exports / "repeated_other.csv", columns=list(clean)).equals(clean)
    options = ["Bike", "Bus", "Car", "Train"]
    np.testing.assert_array_equal(
        ticks[options], pd.read_csv(exports / "tick_boxes.csv")[options].notna()
    )
    np.testing.assert_array_equal(encoded(exports / "multi_select.csv").iloc[:, 2:], ticks[options])
    money = encoded(exports / "percent_and_money.csv")
    assert money.iloc[0, 2:].tolist() == [0.69, 1700.35, 11.6]
    assert (money.balance == -3.5).sum() == 2
    model = Mixture(n_components=1, method="em").fit(exports / "few_distinct_counts.csv")
    two, absent = model.score_samples(pd.DataFrame({"q1": 1, "q2": 1, "visits": [2, None]}))
    assert -5 < two - absent < -1
    with pytest.raises(InputError, match="row 19, column 'q3': 'about 3'"):
        read(exports / "stray_word.csv")
