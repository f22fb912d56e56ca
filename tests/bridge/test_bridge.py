"""The Python end of the bridge. r-bridge/tests has the tests from R."""

import re
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import pkpred as pk
from pkpred import bridge, demo
from pkpred.bridge import adapters, objects, wire


def test_the_r_package_has_this_version():
    description = (Path(__file__).parents[2] / "r-bridge" / "DESCRIPTION").read_text()
    assert re.search(r"^Version: (.*)$", description, re.MULTILINE)[1] == pk.__version__


def test_a_frame_crosses_and_comes_back():
    frame = pd.DataFrame(
        {
            "number": [1.5, np.nan],
            "long": [2**40, -(2**31)],
            "flag": [True, False],
            "text": ["NA", None],
            "clock": pd.DatetimeIndex(["2025-03-30 08:00:00.25", None], tz="Europe/Paris").as_unit("us"),
        }
    )
    back = wire.read_frame(wire.write_frame(frame), None)
    pd.testing.assert_frame_equal(back.drop(columns="text"), frame.drop(columns="text"), check_dtype=False)
    assert back["text"][0] == "NA" and pd.isna(back["text"][1])


def test_times_with_no_zone_cross_and_come_back_as_the_same_clock_times():
    node = {wire.TAG: "time", "seconds": np.array([8 * 3600.0, np.nan]), "zone": None}
    times = wire.read_vector(node, None)
    assert times.tz is None and times[0] == pd.Timestamp("1970-01-01 08:00")
    np.testing.assert_equal(wire.write_vector(times), {**node, "zone": "UTC"})


@pytest.mark.parametrize("dtype", [np.int64, object])
def test_integers_too_long_for_a_double_go_as_text(dtype):
    assert wire.write_vector(np.array([2**53 + 1, 1], dtype))["levels"] == ["9007199254740993", "1"]


def test_keys_tell_apart_what_differs():
    square = np.arange(4.0).reshape(2, 2)
    values = [
        square,
        square.T,
        square.ravel(),
        [[1], 2],
        [[1, 2]],
        [1, 2],
        [12],
        ["1", 2],
        {"a": 1},
        {"b": 1},
    ]
    assert len(set(map(objects.content_key, values))) == len(values)
    assert objects.content_key(np.asfortranarray(square)) == objects.content_key(square)


def test_the_cache_drops_what_was_used_longest_ago():
    forecast = pk.Forecast.from_latent(np.ones((100, 10)), {"additive": 1})
    for cache in (objects.Cache(most=2), objects.Cache(most_bytes=60_000)):
        cache.put("a", forecast)
        cache.put("b", forecast)
        cache.get("a")
        cache.put("c", forecast)
        assert [cache.get(key) is forecast for key in "abc"] == [True, False, True]


def test_a_failed_fit_hands_over_its_best_attempt(monkeypatch):
    best = pk.fit(pk.load_model(demo.MODEL), demo.patient(), 1)

    def fail():
        raise pk.FitError("no good", best)

    monkeypatch.setattr(pk, "fit", fail)
    answer = bridge.call("fit", [])
    assert (answer["error"], answer["message"]) == (["FitError", "PkpredError"], "no good")
    assert objects.restore(answer["best"]["state"]).summary().equals(best.summary())


def test_a_pool_of_processes_opens_on_more_processors_than_windows_can_wait_for():
    with adapters.open_executor("processes", 64) as pool:
        assert isinstance(pool, ProcessPoolExecutor)


def test_the_address_of_a_scheduler_is_an_executor():
    from distributed import LocalCluster

    records = wire.write_frame(demo.patient().to_frame())
    given = {"model": demo.MODEL, "records": records, "times": 48.0, "seed": 1.0}
    options = {"n_workers": 1, "processes": False, "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(host="127.0.0.1", **options) as cluster:
        answer = bridge.call("forecast_many", {**given, "executor": cluster.scheduler_address})
        assert cluster.scheduler.n_tasks == 1
    serial = bridge.call("forecast_many", given)
    assert wire.read_frame(answer["value"], None).equals(wire.read_frame(serial["value"], None))
