import functools
import gc
import os
from pathlib import Path

import h5py
import numpy as np
import pytest
from typer.testing import CliRunner

from uq_cli.backend import Backend
from uq_cli.cli.app import only_command, program
from uq_cli.engine.plan import Plan, _has_driver
from uq_cli.engine.run import runner_for
from uq_cli.measures.compute import Job
from uq_cli.measures.registry import MEASURES
from uq_cli.spec import Header

ROOT = Path(__file__).parents[1]

# Test processes share the cores. torch reads this when it is imported.
os.environ.setdefault("OMP_NUM_THREADS", "1")


@functools.cache
def has_gpu():
    if not _has_driver():
        return False
    import torch

    return torch.cuda.is_available()


def pytest_configure(config):
    gc.set_threshold(50_000, 10, 100)  # As the command does: most objects belong to modules.
    config.addinivalue_line("markers", "real_gpu(reason): the pretend GPU cannot serve this test")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Without a GPU, tests that take `cuda` as a fixture or as a parameter are slow."""
    for item in items:
        parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
        names = [*item.fixturenames, *(value for value in parameters if isinstance(value, str))]
        if "cuda" in names and not has_gpu():
            item.add_marker(pytest.mark.slow)
            if mark := item.get_closest_marker("real_gpu"):
                item.add_marker(pytest.mark.skip(reason=f"needs a real GPU: {mark.args[0]}"))


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("UQ_DIR", "FORCE_COLOR", "NO_COLOR", "TTY_COMPATIBLE", "GITHUB_ACTIONS"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setattr("uq_cli.api.score._HISTORY", None)  # Or digits depend on earlier tests.
    # No test may reach a real download address, or the user's cache.
    elsewhere = tmp_path.with_name(f"{tmp_path.name}-elsewhere")
    monkeypatch.setenv("UQ_MIRROR", (elsewhere / "mirror").as_uri())
    monkeypatch.setenv("UQ_CACHE", str(elsewhere / "cache"))


@pytest.fixture
def checkout(monkeypatch):
    monkeypatch.chdir(ROOT)
    return ROOT


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def cuda(monkeypatch):
    """The real GPU if there is one, and otherwise a pretend one."""
    if has_gpu():
        yield "cuda"
        return
    from tests.pretend_cuda import pretend_cuda

    with pretend_cuda(monkeypatch):
        yield "cuda"


@pytest.fixture(params=["numpy", "kernel", "torch", "cuda"])
def plan(request):
    """Each way of running a job."""
    device = {"torch": "cpu", "cuda": "cuda"}.get(request.param)
    if device == "cuda":
        request.getfixturevalue("cuda")
    return Plan(Backend(device), 1, 1 << 18, fused=request.param == "kernel")


@pytest.fixture
def follow(monkeypatch):
    """Make the Python functions follow a given plan."""

    def use(plan):
        for maker in ("for_cpu", "for_gpu"):
            monkeypatch.setattr(Plan, maker, staticmethod(lambda *_, **__: plan))

    return use


@pytest.fixture
def measure(plan):
    """Every measure of logits (samples, members, classes) or of evidence (samples, classes)."""

    def run(values, kind="logits", temperature=1.0, prior=1.0, only="", costs=None):
        values = np.asarray(values, dtype=np.float64)
        values = values if values.ndim == 3 else values[:, None]
        samples, members, classes = values.shape
        priors = (prior,) * classes if kind in ("evidence", "alpha") else ()
        header = Header(kind, samples, classes, members, prior=priors, costs=costs)
        plain = {n: m for n, m in MEASURES.items() if m.is_plain and n.startswith(only)}
        chosen = {n: m for n, m in plain.items() if not m.obstacle(header)}
        return runner_for(Job(header, chosen, temperature), plan)(values, None).scores

    return run


@pytest.fixture
def save():
    """Write arrays as HDF5 or NPZ, by suffix. In HDF5, text and scalars become attributes."""

    def write(name, **arrays):
        Path(name).parent.mkdir(exist_ok=True)
        if str(name).endswith(".npz"):
            np.savez(name, **arrays)
            return name
        with h5py.File(name, "w") as file:
            for key, value in arrays.items():
                (file.attrs if np.isscalar(value) else file)[key] = value
        return name

    return write


@pytest.fixture
def uq():
    def run(*arguments, code=0, **options):
        words = list(map(str, arguments))
        app = program(only_command(words))
        result = CliRunner().invoke(app, words, catch_exceptions=False, **options)
        assert result.exit_code == code, result.output
        return result

    return run
