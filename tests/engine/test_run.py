import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from scipy.stats import entropy

import uq_cli
from uq_cli.engine import plan
from uq_cli.measures.point import Point
from uq_cli.spec import Header


def outputs(rng, kind):
    if kind == "evidence":
        return 10 ** rng.uniform(-3, 6, (2, 13, 11))
    logits = rng.normal(0, 6, (9, 37, 11))
    logits[2, 5, 1] = logits[:, 20, 3] = -np.inf
    return logits


@pytest.mark.parametrize(("kind", "fuse"), [("logits", 0), ("logits", 1), ("evidence", 0)])
@pytest.mark.parametrize(("chunk", "threads"), [(1, 1), (50, 3), (500, 2)])
def test_chunks_and_threads_change_nothing(monkeypatch, rng, kind, fuse, chunk, threads):
    values = outputs(rng, kind)
    whole = uq_cli.score(values, kind=kind, measure="all", threads=1, fuse=fuse)
    monkeypatch.setattr(plan, "_CPU_CHUNK", chunk)
    monkeypatch.setattr(plan, "_KERNEL_CHUNK", 4 * chunk)
    monkeypatch.setattr(plan, "_LEAST_BLOCK", 1)
    pieces = uq_cli.score(values, kind=kind, measure="all", threads=threads, fuse=fuse)
    assert list(pieces) == list(whole)
    for name in whole:
        assert_array_equal(pieces[name], whole[name], err_msg=name)


@pytest.mark.parametrize("fuse", [False, True])
def test_a_measure_does_not_depend_on_what_else_is_asked(rng, fuse):
    logits = rng.normal(0, 4, (3, 20, 4))
    logits[1:, :5] = logits[0, :5] + 1e-4 * logits[1:, :5]  # The kernel gives some of these up.
    for name, values in list(uq_cli.score(logits, measure="all", fuse=fuse).items())[2:]:
        assert_array_equal(uq_cli.score(logits, measure=name, fuse=fuse)[name], values, name)


@pytest.mark.parametrize(("asked", "ratios"), [("entropy", 0), ("bald", 1), ("log_excess_11", 3)])
def test_only_what_is_asked_is_computed_and_once(monkeypatch, rng, asked, ratios):
    calls, log_ratio = [], Point.log_ratio
    monkeypatch.setattr(Point, "log_ratio", lambda p, q: calls.append(1) or log_ratio(p, q))
    uq_cli.score(rng.normal(size=(3, 20, 4)), measure=[asked, asked.upper()])
    assert len(calls) == ratios


@pytest.mark.parametrize("folder", ["sample_data", "sample_data/vi_edl"])
@pytest.mark.slow
def test_every_back_end_gives_the_same_report(follow, checkout, plan, folder):
    usual = uq_cli.evaluate("cifar10", "svhn", dir=folder)
    follow(plan)
    report = uq_cli.evaluate("cifar10", "svhn", dir=folder, device="cpu")
    assert report.signature == usual.signature
    assert_allclose([r.value for r in report.results], [r.value for r in usual.results], atol=1e-6)
    assert_allclose(report.quality["nll"].value, usual.quality["nll"].value, rtol=1e-12)


def test_cuda_from_end_to_end(cuda, rng):
    import torch

    logits = rng.normal(0, 4, (3, 500, 7))
    scores = uq_cli.score(torch.tensor(logits, device=cuda), measure="all", device="cuda")
    for name, values in uq_cli.score(logits, measure="all", device="cpu").items():
        assert scores[name].is_cuda
        assert_allclose(scores[name].cpu(), values, rtol=1e-9, atol=1e-25, err_msg=name)


@pytest.mark.parametrize(
    ("seconds", "gpus", "device", "expected"),
    [
        (0.1, 1, "auto", None),
        (99, 1, "auto", "cuda:0"),
        (99, 0, "auto", None),
        (0, 2, "cuda:1", "cuda:1"),
    ],
)
def test_device_choice(monkeypatch, seconds, gpus, device, expected):
    monkeypatch.setattr(plan, "_has_driver", lambda: True)
    monkeypatch.setattr(plan, "_gpu_count", lambda: gpus)
    monkeypatch.setattr(plan, "_gpu_fault", lambda gpu: None)
    assert plan.choose_gpu(device, seconds) == expected


@pytest.mark.parametrize(("gpus", "message"), [(0, "no CUDA GPU"), (1, "only 1 CUDA GPU")])
def test_a_missing_gpu_is_an_error(monkeypatch, gpus, message):
    monkeypatch.setattr(plan, "_gpu_count", lambda: gpus)
    with pytest.raises(uq_cli.UqError, match=message):
        uq_cli.score(np.arange(6.0).reshape(2, 3), kind="logits", device="cuda:1")


@pytest.mark.parametrize("threads", [1, 2, 64])
@pytest.mark.parametrize("memory", [300_000_000, 10**10])
def test_chunks_in_flight_fit_the_budget(threads, memory):
    header = Header("logits", 10**9, classes=1000, members=5)
    rows = plan.Plan.for_cpu(threads, fused=True, memory=memory).block_rows(header)
    assert 0 < (threads + 2) * rows * 5000 * 4 < memory / 2


@pytest.mark.parametrize("threads", [1, 2])
def test_one_group_is_scored_and_all_are_signed(rng, threads):
    logits, given = rng.normal(size=(3, 2, 40, 4)), {"axes": "gmnk", "threads": threads}
    policy = uq_cli.calibrate(logits, accept_id=0.9, group=1, **given)
    scores = uq_cli.apply(policy, logits, **given)["score"]
    assert_allclose(scores, entropy(softmax(logits[1], -1).mean(0), axis=-1))
    assert f"data:{uq_cli.inspect(logits, axes='gmnk')['data']}|" in policy.calibration.signature
