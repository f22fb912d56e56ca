"""Columns that change what the rows mean."""

import numpy as np
import pytest
from cases import mean_eta, model_a, typical
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import pkpred as pk
from pkpred import RecordsError

NA = np.nan
TWO_OUTPUTS = {
    "states": {"parent": 0, "metabolite": 0},
    "equations": {"parent": "-0.1 * parent", "metabolite": "0.1 * parent - 0.2 * metabolite"},
    "outputs": {
        "cm": {"value": "metabolite / 10", "error": {"additive": 1}},
        "cp": {"value": "parent / 10", "error": {"additive": 1}},
    },
}


@pytest.mark.parametrize(
    "name", ["y", "OUT", "Result", "CONC=DV", "DV=CONC", "Vancomycin level", "CObs", "conc_mg_l"]
)
def test_the_level_under_another_name(read, name):
    assert_array_equal(read(f"id,time,amt,{name} / 1,0,100,. / 1,4,.,2.4").level, [NA, 2.4])


@pytest.mark.parametrize("filler", [".", "0"])
def test_an_unknown_column_of_numbers_on_just_the_samples(read, filler):
    text = f"id,time,amt,zz / 1,0,100,{filler} / 1,4,.,2.4"
    with pytest.raises(RecordsError, match=r'row 3: zz is 2.4; .*columns=\{"DV": "zz"\}'):
        read(text)
    assert read(text, columns={"DV": "zz"}).level[1] == 2.4
    assert not read(text, columns={"DV": None}).is_level.any()


def test_a_models_covariate_is_never_taken_for_something_else():
    table = {"TIME": [0, 4], "AMT": [100, 0], "Y": [NA, 3], "ZZ": [NA, 2], "STATUS": [1, 2]}
    model = model_a(V="Y * ZZ * 5 + 0 * STATUS", covariates={"Y": {}, "ZZ": {}, "STATUS": {}})
    posterior = pk.fit(model, table, seed=1)
    assert posterior.quality.method == "prior"
    assert posterior.summary().loc["V", "mean"] == pytest.approx(30)


@pytest.mark.parametrize("name", ["y", "zz"])
def test_the_dose_on_every_row(read, name):
    text = f"id,time,dose,{name} / 1,1,50,2.4 / 1,4,50,1.9"
    with pytest.raises(RecordsError, match="row 2"):
        read(text)
    once = read(text, columns={"DV": name}, shared_rows="once")
    assert_array_equal([once.time, once.amount, once.level], [[0, 1, 4], [50, 0, 0], [NA, 2.4, 1.9]])
    both = read(text, columns={"DV": name}, shared_rows="both")
    assert_array_equal([both.amount, both.level], [[0, 50, 0, 50], [2.4, NA, 1.9, NA]])


@pytest.mark.parametrize("name", ["YTYPE", "OBSID", "OUTEQ", "OBSERVATION ID"])
@pytest.mark.parametrize("codes", [(1, 2), (0, 1)])
def test_the_output_under_another_name(read, name, codes):
    records = read("TIME,AMT,DV,{} / 0,100,.,. / 12,.,1.6,{} / 12,.,0.7,{}".format(name, *codes))
    assert records.output[1:].tolist() == [1, 2]
    with pytest.raises(RecordsError, match="several values of DVID"):
        mean_eta(records)


def test_an_unknown_column_that_tells_tied_levels_apart(read):
    with pytest.raises(RecordsError, match=r'columns=\{"DVID": "Kind"\}'):
        read("TIME,AMT,DV,Kind / 0,100,.,. / 12,.,1.6,parent / 12,.,0.7,metabolite")
    assert read("TIME,AMT,DV,Rep / 0,100,.,. / 12,.,1.6,1 / 12,.,1.5,2").is_level.sum() == 2


def test_a_levels_compartment_picks_the_output_that_reads_it(read):
    text, model = (
        "TIME,AMT,DV,CMT / 0,100,.,2 / 0,100,.,1 / 5,.,6,1 / 5,.,6,2",
        pk.Model.from_dict(TWO_OUTPUTS),
    )
    parent, metabolite = 10 * np.exp(-0.5), 10 * np.exp(-1) + 10 * (np.exp(-0.5) - np.exp(-1))
    assert_allclose(typical(read(text), model), [parent, metabolite], rtol=1e-5)
    assert_allclose(typical(read(text, columns={"DVID": "CMT"}), model), [metabolite, parent], rtol=1e-5)


def test_routes(read):
    text, model = "TIME,DUR,DOSE,{} / 0,1,100,{} / 1,.,.,. / 24,0,100,{} / 25,.,.,.", model_a(KA=0.5)
    expected = typical(read(text.format("CMT", "central", "depot")), model)
    assert expected[0] == pytest.approx(3.2247, abs=1e-4)
    assert_array_equal(typical(read(text.format("Route", "IV", "PO")), model), expected)
    for name in ("ADM", "INPUT", "Route"):
        with pytest.raises(RecordsError, match=f"several routes.*codes=.*{name.upper()}"):
            read(text.format(name, 2, 1))
        assert read(text.format(name, 2, 1), codes={name: {1: "a", 2: "b"}}).compartment[0] == "b"
        for options in ({"codes": {name: {1: "depot", 2: "central"}}}, {"columns": {"CMT": name}}):
            assert_array_equal(typical(read(text.format(name, 2, 1), **options), model), expected)
    with pytest.raises(RecordsError, match=r"row 4: the dose is extravascular, and the model has no depot"):
        typical(read(text.format("Route", "IV", "PO")))
    for routes in (("IM", "PO"), ("IV", "inhaled"), ("IV", ".")):
        with pytest.raises(RecordsError, match="several routes"):
            read(text.format("Route", *routes))
    with pytest.raises(RecordsError, match=r'columns=\{"ROUTE": "How"\}'):
        read(text.format("How", "IV", "PO"))


def test_pmetrics_infuses_into_the_blood(read):
    records = read("#ID,EVID,TIME,DUR,DOSE,INPUT,OUT / 1,1,0,1,100,1,. / 1,0,1,.,.,.,3")
    assert typical(records, model_a(KA=0.5)) == pytest.approx(3.2247, abs=1e-4)


@pytest.mark.parametrize("name", ["BLQ", "BQL", "CENSORING"])
@pytest.mark.parametrize("level", ["0", "."])
def test_a_flag_for_censoring(read, name, level):
    assert mean_eta(read(f"TIME,AMT,DV,{name},LLOQ / 0,100,.,0,1.5 / 12,.,{level},1,1.5")) == pytest.approx(
        0.352, abs=4e-3
    )
    text = f"TIME,AMT,DV,{name} / 0,100,.,0 / 12,.,{level},1"
    with pytest.raises(RecordsError, match=r"row 3: DV .*needs its limit"):
        read(text)
    assert read(text, fill={"LLOQ": 1.5}).level[1] == 1.5


def test_other_marks_of_a_level_below_the_limit(read):
    for text in (
        "DV,LLOQ / 0,100,.,. / 12,.,0,1.5",
        "DV,Comparator / 0,100,.,. / 12,.,1.5,<",
        "DV / 0,100,. / 12,.,BQL<(1.5)",
    ):
        records = read(f"TIME,AMT,{text}")
        assert (records.level[1], records.censor[1]) == (1.5, 1)
    with pytest.raises(RecordsError, match=r'columns=\{"BLQ": "Under"\}'):
        read("TIME,AMT,DV,Under / 0,100,.,0 / 2,.,3,0 / 12,.,0,1")
    held = "TIME,AMT,DV,BLQ / 0,100,.,0 / 2,.,{},0 / 12,.,0.5,1 / 24,.,0.5,1"
    assert read(held.format(0.52)).censor.tolist() == [0, 0, 1, 1]
    with pytest.raises(RecordsError, match="if DV holds the limit"):  # 0.5 may be half of it
        read(held.format(1.02))


def test_censored_within_an_interval(read):
    records = read("TIME,AMT,DV,CENS,LIMIT / 0,100,.,0,. / 12,.,1.5,1,1")
    assert mean_eta(records) == pytest.approx(0.153, abs=3e-3)
    assert mean_eta(pk.read_records(records.to_frame())) == mean_eta(records)
    assert mean_eta(read("TIME,AMT,DV,CENS,LIMIT / 0,100,.,0,. / 12,.,1,-1,1.5")) == pytest.approx(
        0.153, abs=3e-3
    )
    with pytest.raises(RecordsError, match="LIMIT is 2"):
        read("TIME,AMT,DV,CENS,LIMIT / 0,100,.,0,. / 12,.,1.5,1,2")


@pytest.mark.parametrize(
    "error", [{"log": 0.2}, {"additive": 0.3, "df": 4}, {"additive": 0.3, "correlation_time": 8}]
)
def test_an_interval_against_a_grid(read, error):
    records = read("TIME,AMT,DV,CENS,LIMIT / 0,100,.,0,. / 12,.,1.2,1,0.7 / 14,.,1.3,0,.")
    eta = np.linspace(-3, 3, 2001)
    early, late = (100 / 30 * np.exp(-np.exp(eta) / 15 * time) for time in (12, 14))
    scale, sd = (np.log, 0.2) if "log" in error else (lambda x: x, 0.3)
    law, rho = stats.t(error.get("df", 1e12)), np.exp(-2 / 8) * ("correlation_time" in error)
    seen = (scale(1.3) - scale(late)) / sd
    ends = [((scale(x) - scale(early)) / sd - rho * seen) / np.sqrt(1 - rho**2) for x in (0.7, 1.2)]
    weights = stats.norm.pdf(eta, 0, 0.5) * law.pdf(seen) * (law.cdf(ends[1]) - law.cdf(ends[0]))
    assert mean_eta(records, model_a(error=error)) == pytest.approx(
        np.average(eta, weights=weights), abs=4e-3
    )


def test_monolix_long_names(read):
    records = read("ID,TIME,AMOUNT,STEADY STATE,ADDITIONAL DOSES,INTERDOSE INTERVAL / 1,0,100,1,2,6")
    assert (records.steady, records.addl, records.interval) == (1, 2, 6)


def test_an_interval_with_neither_ss_nor_addl(read):
    text = "time,conc,dose,interval / 0,NA,100,6 / 3,8,NA,NA"
    with pytest.raises(RecordsError, match=r'row 2: II \(interval\) is 6.*fill=\{"SS": 1\}'):
        read(text)
    assert typical(read(text, fill={"SS": 1})) == pytest.approx(8.2780, abs=1e-4)
    assert typical(read(text, columns={"II": None})) == pytest.approx(2.7291, abs=1e-4)


def test_an_order_is_not_taken_for_one_dose(read):
    with pytest.raises(RecordsError, match="may be an order"):
        read("Time,Dose,Frequency,Level / 0,100,q12h,. / 47,.,.,3")
    assert read("Time,Dose,Frequency,Level / 0,100,BID,. / 12,100,BID,. / 47,.,.,3").is_dose.sum() == 2


@pytest.mark.parametrize("name", ["MRN", "Patient number", "Hospital No.", "pt_id", "Patient #"])
def test_the_subject_under_another_name(read, name):
    assert read(f"{name},TIME,AMT / 17,0,100 / 18,1,100").ids == (17, 18)


@pytest.mark.parametrize(
    ("column", "first", "second"), [("Sex", "M", "F"), ("Age", 70, 45), ("DOB", "1950-01-02", "1961-05-06")]
)
def test_two_subjects_under_an_unknown_name(read, column, first, second):
    text = f"Who,TIME,AMT,{column} / a,0,100,{first} / b,30,100,{second}"
    with pytest.raises(RecordsError, match=r'row 3: .*in row 2; .*columns=\{"ID"'):
        read(text)
    assert read(text, columns={"ID": "Who"}).ids == ("a", "b")


def test_durations_under_other_names(read):
    for header, cell in (("Infusion time (min)", 90), ("inf_dur_min", 90), ("End", 1.5)):
        records = read(f"TIME,AMT,{header} / 0,100,{cell}").in_units(
            time="h", amount="mg", concentration="mg/L"
        )
        assert records.duration == 1.5
    for end in ("00:30", "2026-01-14 00:30"):
        assert read(f"Start time,End time,Dose / 2026-01-13 23:00,{end},100").duration == 1.5
    with pytest.raises(RecordsError, match=r'columns=\{"DUR": "Ran for \(min\)"\}'):
        read("TIME,AMT,DV,Ran for (min) / 0,100,.,90 / 4,.,2,.")


def test_doses_not_given(read):
    text = "TIME,AMT,{},SCR / 0,100,Given,1 / 12,100,Held,2 / 24,100,{},. / 36,100,given,."
    records = read(text.format("Status", "Not given"))
    assert_array_equal([records.amount, records.numbers("SCR")], [[100, 0, 0, 100], [1, 2, NA, NA]])
    assert "2 with a dose not given" in repr(records)
    for cell, option in (("Partial", "codes"), (".", "fill")):
        with pytest.raises(RecordsError, match=f"row 4: STATUS .*{option}="):
            read(text.format("Status", cell))
    assert read(text.format("Status", "Partial"), codes={"Status": {"partial": "given"}}).is_dose.sum() == 3
    with pytest.raises(RecordsError, match=r'columns=\{"STATUS": "Outcome"\}'):
        read(text.format("Outcome", "Given"))
    assert read("TIME,AMT,Given / 0,100,1 / 12,100,0").amount.tolist() == [100, 0]
    assert read("TIME,AMT,Status / 0,100,ICU / 12,100,ICU").is_dose.all()


def test_several_drugs(read):
    text = "TIME,AMT,DV,{} / 0,1000,.,Vancomycin 1 g / 0,1000,.,Meropenem / 8,750,.,VANCOMYCIN / 11,.,15,."
    with pytest.raises(RecordsError, match=r'several drugs.*keep=\{"Drug": "Vancomycin"\}'):
        read(text.format("Drug"))
    records = read(text.format("Drug"), keep={"drug": "vancomycin"})
    assert_array_equal([records.amount, records.level], [[1000, 750, 0], [NA, NA, 15]])
    with pytest.raises(RecordsError, match="no row has Drug gentamicin"):
        read(text.format("Drug"), keep={"Drug": "Gentamicin"})
    with pytest.raises(RecordsError, match=r'columns=\{"DRUG": "What"\}'):
        read("TIME,AMT,What / 0,1000,Vancomycin / 1,1000,Meropenem")


@pytest.mark.parametrize("name", ["CL", "eta"])
def test_parameters_as_columns(name):
    with pytest.warns(UserWarning, match=f"{name} are not used.*values="):
        table = pk.predict(model_a(), {"TIME": [0, 6], "AMT": [100, 0], name: 5})
    assert table.latent[1] == pytest.approx(2.2344, abs=1e-4)
    assert table.attrs["findings"][0].code == "unused_parameters"


def test_twin_and_repeated_columns(read):
    records = read("TIME,AMT,FLAG,flag / 0,100,0,Dosing")
    with pytest.raises(RecordsError, match="'FLAG' and 'flag'"):
        records.numbers("FLAG")
    table = "TABLE NO.  1 /  ID TIME AMT MDV DV DV /  1 0 100 1 0 0 /  1 2 0 1 9 0 /  1 4 0 0 2.4 2.4"
    assert_array_equal(read(table).level, [NA, NA, 2.4])


def test_the_units_that_covariates_come_in(read):
    records = read("TIME,AMT,Creatinine (umol/L),HCT (%),GA,Height,weight_lb / 0,100,88.4,33,28+3,5'10\",154")
    assert records.numbers("SCR", unit="mg/dL") == 1
    assert records.numbers("GA", unit="weeks") == pytest.approx(28 + 3 / 7)
    assert records.numbers("HT", unit="cm") == pytest.approx(177.8)
    assert records.numbers("WT", unit="kg") == pytest.approx(69.853, abs=1e-3)
    for covariate in ({"possible": [0.05, 0.8]}, {"unit": "fraction"}):
        model = model_a(V="100 * HCT", covariates={"HCT": covariate})
        assert pk.predict(model, records).latent[0] == pytest.approx(100 / 33)


def test_every_column_and_row_is_accounted_for(read, tmp_path):
    records = read(
        "MRN,Time,Dose,Result,Weight,Ward,MDV / 7,0,100,.,70,B,1 / # a remark / 7,2,.,9,.,B,1 / 7,4,.,2,.,B,0"
    )
    assert records.describe() == {
        "columns read": "MRN as ID, Time, Dose as AMT, Result as DV, MDV",
        "other columns, unused unless a model names them": "Weight, Ward",
        "rows left out": "1 commented out, 1 with a level marked not to count",
    }
    forecast = pk.forecast(pk.fit(model_a(V="WT / 2", covariates={"WT": {}}), records, seed=1), 6, seed=1)
    assert "Weight as WT" in forecast.conditions["columns read"]
    assert forecast.conditions["unused columns"] == "Ward"
    pk.write_report(tmp_path / "report.html", forecast)
    for text in (repr(records), repr(forecast), (tmp_path / "report.html").read_text("utf-8")):
        assert "Result as DV" in text
        assert "1 commented out" in text
