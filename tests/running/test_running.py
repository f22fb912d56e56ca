import hashlib
import json
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context

import pandas as pd
import pytest
from cases import VANCOMYCIN, next_doses, vancomycin_patient

import pkpred as pk
from pkpred.running.store import Store

STUDY = {
    "patients": 120,
    "model": VANCOMYCIN,
    "population": {
        "covariates": {"AGE": 65, "WT": {"distribution": "uniform", "min": 50, "max": 110}, "SCR": 1}
    },
    "target": "AUC24 in 400-600",
    "start": {"amount": 1000, "every": 12},
    "samples": [23.5],
    "reviews": [24],
    "amounts": [500, 750, 1000, 1500],
    "arms": {"probability": {"rule": "probability"}},
}
SMALL = {**STUDY, "patients": 9}
MODEL = pk.Model.from_dict(VANCOMYCIN)
RECORDS = pd.concat(pd.DataFrame(vancomycin_patient(10 + i)).assign(ID=i) for i in range(20))


@pytest.fixture(scope="module")
def serial():
    return pk.run_study(STUDY, threads=1).table()


def assert_same(table, expected):
    pd.testing.assert_frame_equal(table, expected, check_exact=True)


def parts(folder):
    return sorted(folder.glob("parts/*.parquet"))


def contents(folder):
    """Return the bytes of each file but the lock, which Windows lets nobody else read."""
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != ".lock"}


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


@pytest.mark.slow
def test_a_run_that_is_killed_resumes(tmp_path, serial):
    code = "import json, sys, pkpred; pkpred.run_study(json.loads(sys.argv[1]), sys.argv[2], batch_size=1)"
    with subprocess.Popen([sys.executable, "-c", code, json.dumps(STUDY), tmp_path]) as process:
        try:
            wait_for(lambda: len(parts(tmp_path)) >= 5 or process.poll() is not None)
        finally:
            process.kill()
    assert process.returncode == (-signal.SIGKILL if os.name == "posix" else 1)
    done = {path: path.stat().st_mtime_ns for path in parts(tmp_path)}
    with pytest.raises(pk.PkpredError, match="still to do"):
        pk.read_study(tmp_path)
    assert pk.read_study(tmp_path, partial=True).table()["ID"].nunique() == len(done)
    assert_same(pk.run_study(STUDY, tmp_path, batch_size=50).table(), serial)
    assert done == {path: path.stat().st_mtime_ns for path in done}


def test_a_second_run_on_a_folder_is_refused(tmp_path):
    started, proceed = threading.Event(), threading.Event()

    def rule(patient):
        started.set()
        assert proceed.wait(60)

    spec = {**SMALL, "arms": {"own": {"rule": rule}}}
    with ThreadPoolExecutor(1) as background:
        first = background.submit(pk.run_study, spec, tmp_path, batch_size=2)
        try:
            assert started.wait(60)
            before = contents(tmp_path)
            with pytest.raises(pk.PkpredError, match="another run is writing to it"):
                pk.run_study(spec, tmp_path, batch_size=3)
            assert contents(tmp_path) == before
            assert pk.read_study(tmp_path, partial=True).missing == 9
        finally:
            proceed.set()
    assert_same(first.result().table(), pk.run_study(spec).table())
    assert_same(pk.run_study(spec, tmp_path).table(), first.result().table())


_RUN_WITH_A_FORKED_WORKER = """
import json, multiprocessing, sys, time, pkpred
from concurrent.futures import Future

def work():
    print("forked", flush=True)
    time.sleep(120)

class Stuck:
    def submit(self, task):
        multiprocessing.get_context("fork").Process(target=work).start()
        return Future()

pkpred.run_study(json.loads(sys.argv[1]), sys.argv[2], executor=Stuck())
"""


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="Windows cannot fork")
def test_another_process_holds_a_folder_until_it_is_killed_though_its_workers_live_on(tmp_path, serial):
    command = [sys.executable, "-c", _RUN_WITH_A_FORKED_WORKER, json.dumps(SMALL), tmp_path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True) as process:
        try:
            assert process.stdout.readline() == b"forked\n"
            with pytest.raises(pk.PkpredError, match="another run is writing to it"):
                pk.run_study(SMALL, tmp_path)
            process.kill()
            process.wait()
            assert_same(pk.run_study(SMALL, tmp_path).table(), serial[serial["ID"] <= 9])
        finally:
            os.killpg(process.pid, signal.SIGKILL)


def test_a_run_that_fails_lets_go_of_its_folder(tmp_path):
    class Failing:
        def submit(self, task):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        pk.run_study(SMALL, tmp_path, executor=Failing())
    assert pk.run_study(SMALL, tmp_path).missing == 0


@pytest.mark.slow
def test_dask_gives_the_serial_result_even_when_a_worker_is_killed(tmp_path, serial):
    distributed = pytest.importorskip("distributed")
    options = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": str(tmp_path / "dask")}
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
            **options,
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        asked = (MODEL, RECORDS, [60], next_doses(750), 1)
        assert_same(
            pk.forecast_many(*asked, executor=client.get_executor(), batch_size=3), pk.forecast_many(*asked)
        )
        folder, (victim, pid) = tmp_path / "results", min(client.run(os.getpid).items())
        with ThreadPoolExecutor(1) as background:
            run = background.submit(pk.run_study, STUDY, folder, executor=client, batch_size=2)
            wait_for(lambda: len(parts(folder)) >= 4 or run.done())
            os.kill(pid, signal.SIGKILL if os.name == "posix" else signal.SIGTERM)
            assert len(parts(folder)) < 60
            assert_same(run.result(120).table(), serial)
        wait_for(lambda: victim not in client.nthreads())


@pytest.mark.slow
def test_a_process_pool_gives_the_serial_result(serial):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        assert_same(pk.run_study(SMALL, executor=pool, batch_size=4).table(), serial[serial["ID"] <= 9])


def test_work_in_flight_is_bounded(tmp_path):
    ahead = []

    class Immediate:
        def submit(self, task):
            ahead.append(len(ahead) + 1 - len(parts(tmp_path)))
            future = Future()
            future.set_result(task())
            return future

    pk.stream_forecasts(MODEL, RECORDS, [60], threads=2, executor=Immediate(), folder=tmp_path, batch_size=1)
    assert (len(ahead), max(ahead)) == (20, 4)


def test_streamed_forecasts_resume_with_the_folders_seed(tmp_path):
    records = RECORDS.assign(WT=RECORDS["WT"].where(RECORDS["ID"] != 3), ID=RECORDS["ID"].replace(19, "x"))
    first = pk.stream_forecasts(MODEL, records, [60], folder=tmp_path, batch_size=1)
    whole = pk.forecast_many(MODEL, records, [60], seed=first.manifest["definition"]["seed"])
    for path in parts(tmp_path)[5:12]:
        path.unlink()
    (tmp_path / "parts" / ".0000000005-0000000006.parquet.0a1b2c3d.partial").write_text("half")
    again = pk.stream_forecasts(MODEL, records, [60], folder=tmp_path)
    assert_same(again.table(), whole)
    assert_same(pd.read_parquet(tmp_path / "parts"), whole)
    assert_same(pd.concat(again.parts(["ID", "mean"]), ignore_index=True), whole[["ID", "mean"]])
    assert not list(tmp_path.rglob("*.partial"))
    assert "20, of whom 1 had a failure" in repr(again)
    for changed, name in (((records.replace(17.0, 17.5), [60]), "records"), ((records, [61]), "times")):
        with pytest.raises(pk.PkpredError, match=f"differ in {name}"):
            pk.stream_forecasts(MODEL, *changed, folder=tmp_path)


@pytest.mark.parametrize(
    "change",
    [{"seed": 2}, {"patients": 10}, {"samples": [23]}, {"model": {**VANCOMYCIN, "error": {"log": 0.2}}}],
)
def test_another_studys_folder_is_refused_untouched(tmp_path, change):
    pk.run_study(SMALL, tmp_path)
    before = contents(tmp_path)
    with pytest.raises(pk.PkpredError, match="different study"):
        pk.run_study({**SMALL, **change}, tmp_path)
    assert contents(tmp_path) == before


def test_a_rule_from_another_language_is_known_by_its_source(tmp_path):
    def rule(patient):
        return 500

    spec = {**SMALL, "arms": {"own": {"rule": rule}}}
    rule.source = "function(patient) 500"
    pk.run_study(spec, tmp_path)
    rule.source = "function(patient) if (patient$id > 9) 0 else 500"
    with pytest.raises(pk.PkpredError, match="differ in arms"):
        pk.run_study(spec, tmp_path)


def test_a_changed_rule_is_another_study(tmp_path):
    def run(amount):
        return pk.run_study({**SMALL, "arms": {"own": {"rule": lambda patient: amount}}}, tmp_path).table()

    assert_same(run(500), run(500))
    with pytest.raises(pk.PkpredError, match="chooses other doses"):
        run(750)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("notes.txt", "mine", "not empty"),
        ("manifest.json", '{"name": "an app"}', "not the manifest"),
        ("manifest.json", "{", "cannot read"),
        ("manifest.json", '{"format": 2, "pkpred": "9"}', "has format 2"),
    ],
)
def test_a_foreign_folder_is_refused_untouched(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(pk.PkpredError, match=message):
        pk.run_study(SMALL, tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == [name]
    assert (tmp_path / name).read_text() == text


def test_damaged_and_overlapping_parts_are_named(tmp_path):
    results = pk.run_study(SMALL, tmp_path, batch_size=5)
    parts(tmp_path)[0].write_bytes(b"cut short")
    with pytest.raises(pk.PkpredError, match=r"0005\.parquet: cannot read it"):
        results.table()
    (tmp_path / "parts" / "0000000003-0000000007.parquet").touch()
    with pytest.raises(pk.PkpredError, match="overlaps"):
        pk.read_study(tmp_path)


@pytest.mark.slow
def test_a_change_to_any_byte_of_a_part_is_found(tmp_path):
    results = pk.evaluate(MODEL, RECORDS[RECORDS["ID"] < 2], seed=1, folder=tmp_path)
    table, (part,) = results.table(), parts(tmp_path)
    whole = part.read_bytes()
    for position in range(len(whole)):
        damaged = bytearray(whole)
        damaged[position] ^= 1 << position % 8
        part.write_bytes(damaged)
        with pytest.raises(pk.PkpredError, match=r"0002\.parquet: .*checksum.*delete it"):
            results.table(["ID"])
    part.unlink()
    again = pk.evaluate(MODEL, RECORDS[RECORDS["ID"] < 2], folder=tmp_path, batch_size=1)
    assert_same(again.table(), table)
    assert sorted(path.read_text() for path in tmp_path.glob("checksums/*")) == sorted(
        f"{hashlib.sha256(path.read_bytes()).hexdigest()}  parts/{path.name}\n" for path in parts(tmp_path)
    )


def test_a_progress_bar_shows_on_long_work_at_a_terminal(capsys, monkeypatch):
    def printed(**options):
        pk.forecast_many(MODEL, RECORDS, [60], **options)
        return capsys.readouterr().err

    assert "20/20" in printed(progress=True)
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    monkeypatch.setattr("pkpred.progress._LONG", 0)
    assert printed() == ""
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert "20/20" in printed()
    assert printed(progress=False) == ""
    monkeypatch.setattr("pkpred.progress._LONG", 1000)
    assert printed() == ""


def test_scores_of_a_folder_read_only_their_own_columns(tmp_path, monkeypatch):
    arms = {"fixed": {"rule": "fixed"}, **SMALL["arms"]}
    results = pk.run_study({**SMALL, "arms": arms}, tmp_path, batch_size=3)
    table, read, seen = results.table(), Store.read, set()

    def spy(store, spans, columns=None):
        found = read(store, spans, columns)
        seen.update(found.columns if len(spans) > 1 else ())
        return found

    monkeypatch.setattr(Store, "read", spy)
    assert_same(results.calibration(), pk.calibration(table))
    assert "crps" not in seen
    assert_same(results.scores(), pk.score(table))
    assert_same(results.scores(["arm", "AGE"]), pk.score(table, ["arm", "AGE"]))
    assert_same(results.differences(), pk.score_differences(table))
    assert not seen & {"WT", "SCR", "amount", "every"}


def test_streamed_forecasts_show_whose_levels_are_implausible(tmp_path):
    records = pd.concat([RECORDS, pd.DataFrame(vancomycin_patient(second=170)).assign(ID=77)])
    shown = repr(pk.stream_forecasts(MODEL, records, [60], seed=1, folder=tmp_path))
    assert "[implausible_level] for 1 of the subjects: 77" in shown


def test_bad_arguments_of_scores(serial):
    with pytest.raises(pk.PkpredError, match="no rows"):
        pk.score_differences(serial[:0])
    with pytest.raises(pk.PkpredError, match="no column"):
        pk.score(serial, [["arm"]])
