"""The HTML report."""

import base64
import tomllib
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from cases import VANCOMYCIN, next_doses, one_compartment, random_effects, vancomycin_patient

import pkpred as pk
from pkpred.library.writing import toml_text
from pkpred.report.data.pictured import forecast_of_best
from pkpred.report.wording import figure, percent

MARKUP = "</title></pre><script>alert(1)</script>\"><b x='{{7*7}}'>$^$"


class Page(HTMLParser):
    """Every tag with its attributes, and the text of each section."""

    def __init__(self, path):
        super().__init__()
        self.tags, self.text, self.section = [], {}, ""
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))
        self.section = dict(attributes).get("id", self.section)

    def handle_data(self, text):
        self.text[self.section] = self.text.get(self.section, "") + text


def report(folder, forecast, **options):
    pk.write_report(folder / "report.html", forecast, **options)
    return Page(folder / "report.html")


@pytest.fixture(scope="module")
def posterior():
    units = {"amount": "mg", "concentration": "mg/L"}
    model = pk.Model.from_dict({**VANCOMYCIN, "name": MARKUP, "citation": MARKUP, "units": units})
    return pk.fit(model, {**vancomycin_patient(), "ID": MARKUP, "NAME": "a private name"}, seed=1)


@pytest.fixture(scope="module")
def page(posterior, tmp_path_factory):
    target = "AUC in 400-600 over 72-96, P(AUC > 600) <= 0.2"
    comparison = pk.compare(posterior, [next_doses(amount) for amount in (1000, 750, 500)], target, seed=1)
    forecast = pk.forecast(posterior, [71.5], comparison.regimen, seed=1)
    return report(tmp_path_factory.mktemp("page"), forecast, comparison=comparison, target=20)


@pytest.mark.slow
def test_the_records_show_a_dose_that_was_not_given_and_the_last_level(tmp_path):
    chart = {
        "TIME": [0, 12, 20],
        "AMT": [100, 100, None],
        "DV": [None, None, 2],
        "STATUS": ["given", "held", ""],
    }
    posterior = pk.fit(one_compartment(), chart, seed=1)
    advice = pk.recommend(posterior, "AUC24 in 150-250", amounts=100, intervals=12, seed=1)
    text = report(tmp_path, pk.forecast(posterior, 30, advice.regimen, seed=1), comparison=advice).text
    assert "dose not given" in text["conditions"] and "last level2 mg/L at 20" in text["conditions"]


def test_the_answer_comes_first_and_agrees_with_grid_integration(page):
    assert list(page.text) == [
        "",
        "answer",
        "patient",
        "regimens",
        "forecast",
        "findings",
        "changes",
        "statistics",
        "conditions",
        "model",
    ]
    assert "Best of 3 regimens: 500 mg" in page.text["answer"]
    assert any(f"96 h{p}%" in page.text["answer"] for p in (58, 59))  # 0.586
    assert "72%28%" in page.text["forecast"]  # P(measured > 20) is 0.280
    assert page.text["regimens"].count("not allowed ·") == 2
    assert "level 17 mg/L" in page.text["conditions"] and "SCR 1.6 mg/dL" in page.text["conditions"]
    assert VANCOMYCIN["parameters"]["CL"] in page.text["model"]


def test_the_patient_is_described_with_units(page):
    assert "At 80 kg that is 6.25 mg/kg (12.5 mg/kg a day)." in page.text["answer"]
    assert "5000 mg (62.5 mg/kg) by 48 h, in 4 doses." in page.text["patient"]
    assert "17 mg/L at 47.5 h" in page.text["patient"] and "Within the usual range" in page.text["patient"]
    assert "CL (L/h)SCR" in page.text["changes"] and "with the parameters at 48 h" in page.text["patient"]


@pytest.mark.slow
def test_a_first_dose_has_its_loading_dose_per_kg(tmp_path):
    tables = {
        **random_effects(eta=0.04),
        "search": {"amounts": [100, 200], "intervals": [12], "loading": [400, 600]},
    }
    prior = pk.fit(one_compartment(CL="exp(eta)", V=40, tables=tables), {"WT": 50}, seed=1)
    text = report(tmp_path, pk.recommend(prior, "average in 13-20", seed=1)).text
    assert "At 50 kg that is 12 mg/kg, then 4 mg/kg (8 mg/kg a day)." in text["answer"]
    assert "With the loading dose" in text["answer"] and "Risk of too much: P(" not in text["answer"]
    assert "No doses yet" in text["patient"] and "no level yet" in text["patient"]


@pytest.mark.slow
def test_a_course_has_its_areas_in_the_unit_of_the_target(tmp_path):
    model = one_compartment(V=1, tables={"units": {"concentration": "ng/mL"}, "concentration": "1000 * C"})
    posterior = pk.fit(model, {"TIME": [0], "AMT": [20]})
    target = "AUC in 78-101 mg*h/L over the course"
    text = report(
        tmp_path, pk.recommend(posterior, target, start=24, amounts=[10, 22], intervals=24, count=3)
    ).text
    assert "AUC of the course = 86.0 mg·h/L" in text["answer"] and "AUC so far20.0 mg·h/L" in text["patient"]
    assert "Trough" not in text["regimens"] and "Weight" not in text["patient"]


@pytest.mark.slow
def test_a_model_in_days_is_worded_in_hours_and_weeks(tmp_path):
    model = one_compartment(CL=0.25, V=5, tables={"units": {"time": "day"}})
    posterior = pk.fit(model, {"TIME": [0], "AMT": [400], "DUR": [1 / 12], "II": [42], "ADDL": [1]})
    text = report(tmp_path, pk.recommend(posterior, "trough > 5", start=84, amounts=400, intervals=42)).text
    assert "400 mg over 2 h every 6 weeks" in text["answer"] and "Half-life13.9 days" in text["patient"]
    assert "Missing the aim" in text["answer"] and "Aim met" in text["regimens"]
    assert "mg·day/L" in text["patient"] and "0.083" not in "".join(text.values())


@pytest.mark.slow
def test_a_fall_is_reported_with_its_sessions(tmp_path):
    model = one_compartment(CL="0.1 + 5 * HD", tables={"covariates": {"HD": {"values": [0, 1]}}})
    posterior = pk.fit(model, {"TIME": [0, 20, 24], "AMT": [100, 0, 0], "HD": [0, 1, 0]})
    fall = pk.time_below(posterior, 0.2, covariates={"HD": {"start": 68, "every": 48, "duration": 4}})
    text = report(tmp_path, fall).text
    assert text["answer"].strip().startswith("The latent level is below 0.2 mg/L")
    assert "69.3 h between them, and 1.36 h during HD" in text["patient"]
    assert (
        "1 so far, from 20 h for 4 h. To come: sessions of 4 h every 48 h, the next at 68 h."
        in text["patient"]
    )


@pytest.mark.slow
def test_sampling_times_lead_the_report_of_an_unusual_patient(tmp_path):
    model = one_compartment(CL=0, VMAX="5 * exp(eta)", KM=2, tables=random_effects(eta=0.04))
    posterior = pk.fit(model, {"TIME": [0, 20], "AMT": [200, 0], "DV": [None, 16]}, seed=1)
    sampling = pk.best_sampling_time(posterior, [22, 30, 46], "AUC in 100-300 over 24-48", samples=2, seed=1)
    text = report(tmp_path, sampling).text
    assert "Levels at 30 h and 46 h tell most" in text["answer"]
    assert "no single half-life" in text["patient"] and "Unusually high" in text["patient"]


def test_a_posterior_has_no_report(posterior, tmp_path):
    with pytest.raises(pk.PkpredError, match="forecast is Posterior; a report is of"):
        report(tmp_path, posterior)


def test_users_text_stays_text_and_unused_columns_stay_out(page):
    assert MARKUP in page.text[""] and MARKUP in page.text["model"]
    assert not any(tag == "script" or "x" in attributes for tag, attributes in page.tags)
    assert "private" not in "".join(page.text.values())


def test_the_page_needs_nothing_else(page):
    links = [
        value for _, found in page.tags for name, value in found.items() if name in ("src", "srcset", "href")
    ]
    images = [link.partition("data:image/svg+xml;base64,")[2] for link in links if not link.startswith("#")]
    assert len(images) == 7
    assert all(ElementTree.fromstring(base64.b64decode(image)).tag.endswith("svg") for image in images)


@pytest.mark.slow
def test_no_regimen_is_offered_when_none_is_allowed(posterior, tmp_path):
    comparison = pk.compare(posterior, [next_doses(2000)], "AUC24 in 400-600, P(trough > 20) <= 0.01")
    page = report(tmp_path, pk.forecast(posterior, [60]), comparison=comparison)
    assert page.text["answer"].strip().startswith("No candidate meets the constraints")
    assert not any(attributes.get("class") == "chosen" for _, attributes in page.tags)


def test_findings_are_announced_beside_the_answer(tmp_path):
    found = pk.Forecast.from_latent([1.0], {"additive": 2}, unit=MARKUP)
    page = report(tmp_path, found, target=(0, 2))
    assert "Measured probability: 31% for below 0, 38% for 0 to 2, 31% for above 2" in page.text["answer"]
    assert "1 finding" in page.text["answer"] and "0.309" in page.text["findings"]
    assert not any(tag == "script" for tag, _ in page.tags)


def test_draws_from_elsewhere_need_no_prior(tmp_path):
    model = pk.Model.from_dict({"structure": {"compartments": 1}, "parameters": {"V": 10}})
    posterior = pk.Posterior.from_draws(model, {"TIME": [0], "AMT": [100]}, {"CL": [1.0]})
    assert (
        "latent concentration is 3.68 mg/L" in report(tmp_path, pk.forecast(posterior, [10])).text["answer"]
    )


def test_another_patients_comparison_is_refused_and_the_old_report_kept(posterior, tmp_path):
    other = pk.forecast(pk.fit(one_compartment(), {"TIME": [0], "AMT": [100]}), [5])
    (tmp_path / "report.html").write_text("earlier")
    with pytest.raises(pk.PkpredError, match="same subject"):
        report(tmp_path, other, comparison=pk.compare(posterior, [next_doses(500)], "trough > 10"))
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def test_the_source_reads_back_as_the_model(posterior):
    awkward = pk.Model.from_dict(
        {**VANCOMYCIN, "name": "a\\b\n\x7fé😀", "targets": {"my target": {"above": 1e-9}}}
    )
    for model in (posterior.model, awkward, *map(pk.load_model, pk.list_models()["name"])):
        assert tomllib.loads(toml_text(model.to_dict())) == model.to_dict()


def test_numbers_keep_their_digits_and_never_claim_certainty():
    assert [figure(x) for x in (9.996, 10, 1234.5, 0.012345, -0.5, 2e-7, 0)] == [
        "10.0", "10.0", "1234", "0.0123", "-0.500", "2e-07", "0",
    ]  # fmt: skip
    assert [percent(p) for p in (0, 0.004, 0.286, 0.996)] == ["< 1%", "< 1%", "29%", "> 99%"]


def test_a_newborn_is_pictured_over_its_next_days_though_it_keeps_maturing():
    baby = {"TIME": [0, 11.5], "AMT": [15, None], "DUR": [1, None], "DV": [None, 9], "PMA": [29, None]}
    posterior = pk.fit("vancomycin/frymoyer2014", baby | {"WT": 1.2, "SCR": 0.6}, seed=1)
    advice = pk.recommend(posterior, "auc", intervals=[12], start=12, seed=1)
    assert forecast_of_best(advice).times.tolist() == [48, 60, 72, 84]
