"""A real Dask scheduler and worker processes, on loopback."""

import json
import socket
import subprocess
import sys
import time
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from scipy.stats import entropy

import uq_cli
from uq_cli import UqError
from uq_cli.engine.plan import Plan

distributed = pytest.importorskip("distributed")
pytestmark = pytest.mark.slow

LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder, processes = tmp_path_factory.mktemp("cluster"), []
    contact = folder / "scheduler.json"

    def start(*arguments):
        line = [sys.executable, "-m", "dask", *arguments, *LOOPBACK, "--scheduler-file", contact]
        with open(folder / f"{len(processes)}.log", "w") as log:
            processes.append(subprocess.Popen(line, cwd=folder, stdout=log, stderr=log))
        return processes[-1]

    def start_worker():
        return start("worker", "--nthreads", "1", "--no-nanny")

    try:
        start("scheduler", "--port", "0")
        start_worker()
        deadline = time.monotonic() + 120
        while not (contact.exists() and contact.read_text().endswith("}")):
            assert time.monotonic() < deadline, (folder / "0.log").read_text()
            time.sleep(0.1)
        address = json.loads(contact.read_text())["address"]
        with distributed.Client(address, set_as_default=False) as client:
            client.wait_for_workers(1, timeout=120)
            yield SimpleNamespace(address=address, start_worker=start_worker, client=client)
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_a_report_equals_one_machines(cluster, uq, save, rng):
    logits = 3 * rng.normal(size=(300, 4))
    for member in range(3):
        save(f"id{member}.h5", logits=logits + rng.normal(size=(300, 4)))
    save("truth.npz", y=(logits + rng.gumbel(size=(300, 4))).argmax(1))
    save("ood.h5", logits=logits[:200] / 2 + rng.normal(size=(3, 200, 4)))
    line = ["eval", "--id", "id?.h5", "--ood", "ood.h5", "--labels", "truth.npz:y", "--format=json"]
    assert uq(*line, "--scheduler", cluster.address).stdout == uq(*line).stdout


def test_workers_read_the_labels_for_label_doubt(cluster, save, rng):
    logits = rng.normal(size=(300, 4))
    labels = np.where(rng.random(300) < 0.8, logits.argmax(1), 0)
    save("a.h5", logits=logits, labels=labels)
    found = uq_cli.score("a.h5", measure="label_doubt", scheduler=cluster.address)
    assert_allclose(found["label_doubt"], 1 - softmax(logits, axis=1)[np.arange(300), labels])


def test_workers_decide_by_the_costs(cluster, save, rng):
    logits = rng.normal(size=(300, 2))
    p = softmax(logits, axis=1)[:, 1]
    save("a.h5", logits=logits)
    found = uq_cli.score("a.h5", costs="miss=3,false_alarm=1", scheduler=cluster.address)
    assert_allclose(found["expected_cost"], np.minimum(3 * p, 1 - p))
    save("b.h5", logits=logits, prediction=1 * (p > 0.2))
    found = uq_cli.score("b.h5", temperature=2, scheduler=cluster.address)
    assert_array_equal(found["prediction"], p > 0.2)


def test_tokens_and_groups_equal_one_machines(cluster, save, rng):
    labels = np.where(rng.random((30, 6)) < 0.3, -100, rng.integers(4, size=(30, 6)))
    evidence = rng.gamma(1, size=(2, 30, 6, 4)) + 3 * (labels[..., None] == np.arange(4))
    save("a.h5", evidence=evidence, labels=labels, axes="gntk")
    alone = uq_cli.score("a.h5", reduce="max")
    for name, column in uq_cli.score("a.h5", reduce="max", scheduler=cluster.address).items():
        assert_array_equal(column, alone[name])


def test_a_workers_refusal_reaches_the_user(cluster, uq, save, rng, tmp_path):
    logits = rng.normal(size=(3, 5000, 4))
    logits[1, 4321, 2] = np.nan
    save("a.h5", logits=logits)
    line = ["score", "a.h5", "-o", "out.h5", "-q"]
    error = uq(*line, "--scheduler", cluster.address, code=2).stderr
    assert "4321" in error.replace(",", "")
    assert error.endswith(uq(*line, code=2).stderr.removeprefix("error: "))
    assert not (tmp_path / "out.h5").exists()


def test_the_checks_are_still_made(cluster, save, rng):
    save("a.h5", logits=softmax(rng.normal(size=(3, 50, 4)), axis=-1))
    with pytest.raises(UqError, match="--kind probs"):
        uq_cli.score("a.h5", scheduler=cluster.address)


def test_arrays_in_memory_are_refused(cluster, rng):
    with pytest.raises(UqError, match="storage that they share"):
        uq_cli.score(rng.normal(size=(3, 50, 4)), scheduler=cluster.address)


def test_a_missing_scheduler_is_named(uq, save, rng, monkeypatch):
    monkeypatch.setattr("uq_cli.engine.cluster._CONNECT_SECONDS", 0.2)
    save("a.h5", logits=rng.normal(size=(3, 50, 4)))
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        error = uq("score", "a.h5", "--scheduler", address, code=2).stderr
    assert f"{address}: no Dask scheduler answers" in error


def test_a_worker_may_die_during_the_job(cluster, save, rng, monkeypatch):
    doomed = cluster.start_worker()
    cluster.client.wait_for_workers(2, timeout=120)
    monkeypatch.setattr("uq_cli.engine.cluster._TASK_ROWS", 500)
    logits = 3 * rng.normal(size=(4, 20_000, 10))
    save("a.h5", logits=logits)
    killed_at = []

    class Killer(uq_cli.Monitor):
        def progress(self, task, done, total, detail=""):
            if done > total / 4 and not killed_at:
                assert len(cluster.client.nthreads()) == 2
                doomed.kill()
                killed_at.append(done / total)

    options = {"rule": "log", "approx": "all"}
    scores = uq_cli.score("a.h5", scheduler=cluster.address, monitor=Killer(), **options)
    assert killed_at[0] < 0.5
    assert doomed.wait() != 0
    for name, column in uq_cli.score("a.h5", **options).items():
        assert_array_equal(scores[name], column)
    assert_allclose(scores["log_bayes_2"], entropy(softmax(logits, axis=-1).mean(0), axis=-1))


def test_a_worker_sizes_gpu_chunks_by_its_own_threads(cuda, monkeypatch, save, rng):
    """This worker lives in the test's process, so that it has the same GPU."""
    logits, sized_for, for_gpu = rng.normal(size=(3, 50, 4)), [], Plan.for_gpu

    def spy(gpu, threads, **options):
        sized_for.append(threads)
        return for_gpu(gpu, threads, **options)

    monkeypatch.setattr(Plan, "for_gpu", spy)
    options = {"measure": "entropy", "device": cuda, "threads": 1}
    local = {"protocol": "tcp://", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(1, threads_per_worker=6, processes=False, **local) as own:
        scores = uq_cli.score(
            save("a.h5", logits=logits), scheduler=own.scheduler_address, **options
        )
    assert sized_for == [6]
    assert_allclose(scores["entropy"], entropy(softmax(logits, axis=-1).mean(0), axis=-1))
