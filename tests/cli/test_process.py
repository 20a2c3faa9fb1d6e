"""What only a real process shows: imports, pipes, signals, terminals and full disks."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux signals and devices")

ROOT = Path(__file__).parents[2]
DATA = ["--dir", str(ROOT / "sample_data"), "--quiet"]


def start(*arguments, python=(), env=None, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    env = os.environ | {"PYTHONPATH": str(ROOT)} | (env or {})
    command = [sys.executable, *python, "-m", "uq_cli", *arguments]
    return subprocess.Popen(command, env=env, text=True, **options)


def finish(process):
    out, err = process.communicate(timeout=100)
    return process.returncode, out, err


@pytest.mark.parametrize("folder", ["", "vi_edl/"])
def test_eval_loads_neither_torch_nor_scikit_learn(folder):
    sets = ["--id", f"{folder}cifar10", "--ood", f"{folder}svhn"]
    code, _, err = finish(start("eval", *sets, *DATA, python=["-X", "importtime"]))
    loaded = {line.rpartition("|")[2].strip() for line in err.splitlines()}
    assert code == 0
    assert "numpy" in loaded
    assert not loaded & {"torch", "sklearn", "pyarrow"}


PRINTING = [["score", "cifar10", *DATA], ["eval", "--id", "logits", *DATA], ["measures"]]


@pytest.mark.parametrize("command", PRINTING, ids=lambda command: command[0])
def test_a_closed_pipe_ends_the_run_quietly(command):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as pipe:
        assert finish(start(*command, stdout=pipe)) == (0, None, "")


@pytest.mark.parametrize("command", PRINTING, ids=lambda command: command[0])
def test_a_full_disk_behind_stdout(command):
    with open("/dev/full", "w") as full:
        code, _, err = finish(start(*command, stdout=full))
    assert (code, err.count("\n")) == (2, 1)
    assert "stdout: cannot be written (No space left" in err


@pytest.mark.parametrize("limit", [100, 20_000])
@pytest.mark.parametrize("name", ["o.h5", "o.npz", "o.csv", "o.jsonl", "o.parquet", "report.json"])
def test_a_write_that_fails_leaves_nothing(name, limit):
    import resource

    def cap():
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))

    command = ["eval", "--id"] if "report" in name else ["score"]
    env = {"PYTHONDONTWRITEBYTECODE": "1"}
    code, _, err = finish(start(*command, "logits", *DATA, "-o", name, preexec_fn=cap, env=env))
    # The OpenMP of conda's NumPy has its own complaints about the limit.
    assert (code, err.count("\n") - err.count("OMP: Warning")) == (2, 1), err
    assert f"{name}: cannot be written" in err
    assert os.listdir() == []


@pytest.fixture
def long_job(save, rng):
    save("big.h5", logits=rng.standard_normal((4, 400_000, 10), dtype=np.float32))
    return ["score", "big.h5", "--measure", "all", "--device", "cpu", "--threads", "1", "-o"]


@pytest.mark.parametrize(("number", "name"), [(signal.SIGINT, "o.h5"), (signal.SIGTERM, "o.csv")])
def test_an_interrupt_leaves_nothing(long_job, number, name):
    # A background shell would have the child ignore SIGINT.
    process = start(*long_job, name, "-q", preexec_fn=lambda: signal.signal(number, signal.SIG_DFL))
    while process.poll() is None and not any(p.stat().st_size for p in Path().glob(".uq-*")):
        time.sleep(0.01)
    process.send_signal(number)
    assert finish(process) == (128 + number, "", "")
    assert os.listdir() == ["big.h5"]


def on_a_terminal(*arguments, until=None, **env):
    screen, terminal = os.openpty()
    process = start(*arguments, stdout=terminal, stderr=terminal, env={"TERM": "xterm"} | env)
    os.close(terminal)
    shown = b""
    with contextlib.suppress(OSError):  # The end of a terminal's output is an error.
        while not (until and until in shown):
            shown += os.read(screen, 1 << 16)
    process.terminate()
    process.wait()
    os.close(screen)
    return shown.decode(errors="replace")


def test_a_terminal_gets_a_summary_colour_and_progress(long_job):
    assert "Most uncertain" in on_a_terminal("score", "logits", *DATA)
    green = "\x1b[1;32m"
    assert green in on_a_terminal("eval", "--id", "logits", *DATA)
    assert green not in on_a_terminal("eval", "--id", "logits", *DATA, NO_COLOR="1")
    assert "%" in on_a_terminal(*long_job, "o.h5", until=b"%")


def test_shell_completion():
    env = {
        "_UQ_COMPLETE": "complete_bash",
        "COMP_WORDS": "uq score --measure mut",
        "COMP_CWORD": "3",
    }
    assert finish(start(env=env))[1].split() == ["mutual_information"]


def test_an_interrupt_inside_a_finaliser_is_not_lost():
    script = """
import signal, sys, time
from uq_cli.cli import app

class Handle:
    def __del__(self):
        signal.raise_signal(signal.SIGTERM)

app.app = lambda **_: (Handle() and None, time.sleep(1))
app.main()
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True)
    assert (done.returncode, done.stderr) == (143, b"")
