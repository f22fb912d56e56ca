"""A bad value is blamed on the table and row that it stands in."""

import pandas as pd
import pytest

import pkpred as pk

DOSES = pd.DataFrame({"ID": 1, "TIME": [0, 12], "AMT": 1000, "DUR": 1})
OTHERS = {"AGE": 60, "SCR": 1, "FEMALE": 0, "DIAL": 0}


@pytest.mark.parametrize("weight", [9000, "heavy"])
def test_a_bad_weight_in_a_table_without_times(weight):
    people = pd.DataFrame({"ID": [2, 1], "WT": [70, weight], **OTHERS})
    with pytest.raises(pk.RecordsError, match="subject 1, row 2 of table 2: WT is"):
        pk.fit("vancomycin/goti2018", [DOSES, people])


def test_a_bad_weight_with_a_time_beside_a_good_one_without():
    people = pd.DataFrame({"ID": [1], "WT": 70, **OTHERS})
    with pytest.raises(pk.RecordsError, match="subject 1, row 2 of table 1: WT is 9000"):
        pk.fit("vancomycin/goti2018", [DOSES.assign(WT=[None, 9000]), people])
