"""Two patients are never read as one, nor one as two, because their IDs look like the same number."""

import pytest

import pkpred as pk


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


@pytest.mark.parametrize("ids", [("1", "1.0"), ("1.00", "1"), ("1.000", "1.000")])
def test_whole_ids_may_have_a_spreadsheets_decimals(read, ids):
    assert read(two_courses("ID", *ids)).ids == (1,)


@pytest.mark.parametrize("thousand", ['"1,000"', "1.000"])
def test_an_id_that_may_be_in_thousands_is_not_merged(read, thousand):
    with pytest.raises(pk.RecordsError, match=r"row 4: ID is .*000.*may be 1000, or the same subject as 1;"):
        read(two_courses("ID", "1", thousand))


def test_ids_that_are_plainly_in_thousands_stay_apart(read):
    assert read('ID,TIME,AMT / 1,0,5 / "1,000",0,5 / "1,001",0,5').ids == ("1", "1,000", "1,001")


def test_decimals_do_not_split_a_subject_among_ids_of_text(read):
    with pytest.raises(pk.RecordsError, match=r"row 4: ID is 1\.0; the ID 1 differs only in its decimals"):
        read(two_courses("ID", "1", "1.0") + " / A,0,100,")
    with pytest.raises(pk.RecordsError, match=r"has the ID 1\.0, and table0\.csv has 1; spell them alike"):
        read("ID,TIME,AMT / 1,0,100 / A,0,100", "ID,TIME,DV / 1.0,1,5 / A,1,4")
