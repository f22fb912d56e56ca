"""Two patients are never read as one, nor one as two, because their IDs look like the same number."""

import pytest


def two_courses(header, first, second):
    """Return a table in which a dose and a level of ``second`` follow those of ``first``."""
    return f"{header},TIME,AMT,DV / {first},0,100, / {first},1,,5 / {second},2,100, / {second},3,,4"


@pytest.mark.parametrize("ids", [("1.1", "1.10"), ("12345678901234567890", "12345678901234567891")])
def test_a_second_identifier_that_changes_is_not_hidden_by_reading_it_as_a_number(settle, ids):
    text = two_courses("ID,MRN", *(f"7,{id}" for id in ids))
    records = settle(text, f"MRN is {ids[1]}, but {ids[0]} in row 3")
    assert tuple(map(str, records.ids)) == ids


def test_a_likely_identifier_that_changes_is_not_hidden_by_reading_it_as_a_number(settle):
    records = settle(two_courses("Study ID", "1.1", "1.10"), "Study ID is 1.10; it may tell subjects apart")
    assert records.ids == ("1.1", "1.10")


def test_a_second_identifier_may_have_a_spreadsheets_decimals(read):
    assert read(two_courses("ID,MRN", "7,1", "7,1.0")).ids == (7,)


def test_a_covariate_is_the_same_number_however_it_is_written(read):
    assert read(two_courses("ID,SCORE", "7,1.1", "7,1.10")).numbers("SCORE").tolist() == [1.1] * 4


@pytest.mark.parametrize(
    ("codes", "ids"), [({"1.1": "A", "1.10": "B"}, ("A", "B")), ({1.1: "A"}, ("A", "1.10"))]
)
def test_codes_for_ids_go_by_their_text(read, codes, ids):
    assert read(two_courses("ID", "1.1", "1.10"), codes={"ID": codes}).ids == ids


def test_a_code_for_a_whole_id_covers_a_spreadsheets_decimals(read):
    assert read(two_courses("ID", "1", "1.0"), codes={"ID": {1: "A"}}).ids == ("A",)
