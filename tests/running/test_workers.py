"""How many workers there are by default, and executors that close."""

import math
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from cases import one_compartment

import pkpred as pk
from pkpred.engine import threads

STUDY = {
    "patients": 200,
    "model": one_compartment(),
    "target": "AUC24 > 1",
    "start": {"amount": 100, "every": 12},
    "reviews": [12],
    "arms": {"a": {"rule": "fixed"}},
}


@pytest.mark.parametrize(
    ("groups", "files", "quota"),
    [
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "150000 100000"}, 1.5),
        ("0::/", {"cpu.max": "max 100000"}, math.inf),
        (
            "5:memory:/x\n4:cpu,cpuacct:/docker/x",
            {"cpu,cpuacct/cpu.cfs_quota_us": "50000", "cpu,cpuacct/cpu.cfs_period_us": "100000"},
            0.5,
        ),
        ("4:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, math.inf),
    ],
)
def test_the_quota_of_control_groups(tmp_path, groups, files, quota):
    for name, text in {
        "proc/self/cgroup": groups,
        **{f"sys/fs/cgroup/{k}": x for k, x in files.items()},
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert threads.cpu_quota(tmp_path) == quota


def test_a_quota_limits_the_default(monkeypatch):
    monkeypatch.setattr(threads, "cpu_quota", lambda: 0.5)
    assert threads.processors() == 1


def test_an_executor_that_has_been_shut_down():
    executor = ThreadPoolExecutor(1)
    executor.shutdown()
    with pytest.raises(pk.PkpredError, match="the executor stopped"):
        pk.run_study(STUDY, executor=executor)


def test_a_cluster_that_closes():
    distributed = pytest.importorskip("distributed")
    options = {"n_workers": 0, "processes": False, "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(host="127.0.0.1", **options) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        closing = threading.Timer(0.3, client.close)
        closing.start()
        with pytest.raises(pk.PkpredError, match="the executor stopped"):
            pk.run_study(STUDY, executor=client)
        closing.join()
        with pytest.raises(pk.PkpredError, match="Client that is closed"):
            pk.run_study(STUDY, executor=client)
