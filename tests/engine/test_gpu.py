"""What the GPU path adds to the formulas. Each test also runs on torch's CPU device."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy.special import softmax
from scipy.stats import entropy

import uq_cli
from tests.measures.detectors import definitions
from uq_cli.backend import Backend
from uq_cli.engine import gpu, plan
from uq_cli.engine.plan import Plan
from uq_cli.measures.compute import Job
from uq_cli.measures.detectors import neighbours
from uq_cli.measures.registry import MEASURES
from uq_cli.spec import Header


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    return "cpu" if request.param == "cpu" else f"{request.getfixturevalue('cuda')}:0"


@pytest.fixture
def logits(rng):
    return rng.normal(0, 3, (3, 40, 5))


def entropies(logits):
    return entropy(softmax(logits, -1).mean(0), axis=-1)


def test_a_tensor_is_scored_where_it_is(follow, device, logits):
    follow(Plan(Backend(device, resident=True), 1, 150))
    tensor = torch.tensor(logits, device=device)
    scores = uq_cli.score(tensor, measure="entropy")
    assert {column.device for column in scores.values()} == {tensor.device}
    assert_allclose(scores["entropy"].cpu(), entropies(logits), rtol=1e-12)
    labels = torch.tensor([[0, -100] * 2] * 10, device=device)
    options = {"axes": "mntk", "labels": labels, "reduce": "mean", "measure": "entropy"}
    reduced = uq_cli.score(tensor.reshape(3, 10, 4, 5), **options)["entropy"]
    assert_allclose(reduced.cpu(), entropies(logits)[::2].reshape(10, 2).mean(1), rtol=1e-12)
    tensor[1, 27, 0] = torch.nan
    with pytest.raises(uq_cli.UqError, match=r"NaN logits in .*27"):
        uq_cli.score(tensor)


@pytest.mark.parametrize("room", [7, 0])
def test_chunks_are_halved_until_they_fit(monkeypatch, follow, device, logits, room):
    formulas = Job.formulas

    def cramped(job, backend, values, *rest):
        if len(values) > room:
            raise torch.cuda.OutOfMemoryError
        return formulas(job, backend, values, *rest)

    monkeypatch.setattr(Job, "formulas", cramped)
    follow(Plan(Backend(device), 2, 1000))
    if room:
        assert_allclose(uq_cli.score(logits, measure="entropy")["entropy"], entropies(logits))
    else:
        with pytest.raises(uq_cli.UqError, match="too little free memory"):
            uq_cli.score(logits)


def test_detectors_are_retried_on_one_copy_of_the_reference(monkeypatch, follow, device):
    kth_distance, copies = neighbours._kth_distance, []

    def cramped(xp, queries, rows, *rest):
        if len(queries) > 7:
            raise torch.cuda.OutOfMemoryError
        copies.append(rows)
        return kth_distance(xp, queries, rows, *rest)

    monkeypatch.setattr(neighbours, "_kth_distance", cramped)
    follow(Plan(Backend(device), 2, 80))
    _, reference, scored = definitions.network(0)
    found = uq_cli.score(scored, reference=reference, measure="knn", neighbours=3)["knn"]
    assert_allclose(found, definitions.knn(reference["features"], scored["features"], 3), atol=1e-7)
    assert {(id(rows), rows.dtype) for rows in copies} == {(id(copies[0]), torch.float64)}


@pytest.mark.slow
@pytest.mark.real_gpu("the pretend one cannot be traced or compiled for")
def test_a_graph_traced_on_easy_rows_serves_hard_ones(monkeypatch, follow, device, logits):
    if device == "cpu":  # Compiling for the CPU takes minutes; the traced graph is run as it is.
        monkeypatch.setattr(torch, "compile", lambda traced, **_: traced)
    monkeypatch.setattr(gpu, "_GRAPHS", {})
    logits[:, 13] = logits[0, 13]
    logits[0, 18, 1] = logits[:, 25, 0] = -np.inf
    logits[:, 27, 2] += 900
    expected = uq_cli.score(logits, measure="all", device="cpu")
    follow(Plan(Backend(device), 1, 150, fused=True))
    scores = uq_cli.score(logits, measure="all")
    assert len(gpu._GRAPHS) == 1
    for name, values in expected.items():
        assert_allclose(scores[name], values, rtol=1e-9, atol=1e-25, err_msg=name)


@pytest.mark.slow
def test_each_table_of_costs_has_its_own_graph(monkeypatch, follow, rng):
    monkeypatch.setattr(torch, "compile", lambda traced, **_: traced)
    monkeypatch.setattr(gpu, "_GRAPHS", {})
    follow(Plan(Backend("cpu"), 1, 100, fused=True))
    p = rng.random(100)
    for threshold in (0.2, 0.7):
        scores = uq_cli.score(p, kind="probs", axes="n", threshold=threshold, measure="msp")
        assert np.array_equal(scores["prediction"], p > threshold)
    assert len(gpu._GRAPHS) == 2


@pytest.mark.slow
def test_two_measures_under_one_column_name_have_a_graph_each(monkeypatch, logits):
    monkeypatch.setattr(torch, "compile", lambda traced, **_: traced)
    monkeypatch.setattr(gpu, "_GRAPHS", {})
    header, values = Header("logits", 40, 5, 3), logits.swapaxes(0, 1)
    doubts = 1 - softmax(logits, -1).mean(0).max(-1)
    for name, expected in {"log_bayes_2": entropies(logits), "zero_one_bayes_2": doubts}.items():
        job = Job(header, {"score": MEASURES[name]}, 1.0)
        runner = gpu.TorchRunner(job, Plan(Backend("cpu"), 1, 600, fused=True))
        assert_allclose(runner(values, None).scores["score"], expected)


def test_a_gpu_that_is_listed_but_fails_is_not_used(monkeypatch, logits):
    def ones(*_, device):
        raise RuntimeError("CUDA error: no kernel image is available\nFor debugging, ...")

    monkeypatch.setattr(plan, "_gpu_count", lambda: 1)
    monkeypatch.setattr(plan, "_gpu_is_faster", lambda seconds: True)
    monkeypatch.setattr(torch, "ones", ones)
    with pytest.warns(uq_cli.UqWarning, match=r"no kernel image is available\), so .* the CPU"):
        assert_allclose(uq_cli.score(logits, measure="entropy")["entropy"], entropies(logits))
    with pytest.raises(uq_cli.UqError, match=r"no kernel image is available\). Use --device cpu"):
        uq_cli.score(logits, device="cuda")


@pytest.mark.slow
def test_the_formulas_run_where_triton_is_missing(monkeypatch, follow, logits):
    from torch._dynamo.exc import BackendCompilerFailed
    from torch._inductor import exc

    def uncompilable(*_):
        if hasattr(exc, "TritonMissing"):  # From torch 2.7.
            raise exc.TritonMissing(None)
        raise BackendCompilerFailed(uncompilable, RuntimeError("Cannot find a working triton"))

    monkeypatch.setattr(torch, "compile", lambda *_, **__: uncompilable)
    monkeypatch.setattr(gpu, "_GRAPHS", {})
    follow(Plan(Backend("cpu"), 1, 150, fused=True))
    with pytest.warns(uq_cli.UqWarning, match=r"torch.compile failed \(.*[Tt]riton"):
        assert_allclose(uq_cli.score(logits, measure="entropy")["entropy"], entropies(logits))


def test_a_mixture_may_be_given_as_tensors(device, rng):
    alpha, q = rng.gamma(2, size=(30, 4)), rng.dirichlet(np.ones(4), 30)
    outputs = {"alpha": alpha, "q": q, "tau": rng.gamma(2, size=30)}
    tensors = {key: torch.tensor(values, device=device) for key, values in outputs.items()}
    scores = uq_cli.score(tensors, measure="entropy")
    assert_allclose(scores["entropy"], entropy(alpha + outputs["tau"][:, None] * q, axis=-1))


class MpsTensor(torch.Tensor):
    """Stands in for a tensor on an Apple GPU, which has no float64."""

    is_mps, device = True, torch.device("mps")

    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        result = super().__torch_function__(func, types, args, kwargs)
        if func is torch.Tensor.cpu:
            return result.as_subclass(torch.Tensor)
        if isinstance(result, cls) and result.dtype == torch.float64:
            raise TypeError("the MPS framework doesn't support float64")
        return result


@pytest.mark.parametrize("kind", ["logits", "probs"])
def test_an_mps_tensor_gives_scores_on_the_cpu(rng, kind):
    positive = rng.uniform(0.1, 0.9, 30).astype(np.float32)
    both = np.stack([1 - positive, positive], axis=1)
    values = np.log(both) if kind == "logits" else positive
    tensor = torch.tensor(values).as_subclass(MpsTensor)
    scores = uq_cli.score(tensor, kind=kind, axes="nk"[: values.ndim], measure="entropy")["entropy"]
    assert (scores.device.type, scores.dtype) == ("cpu", torch.float64)
    assert_allclose(scores, entropy(both, axis=-1), rtol=1e-5)
