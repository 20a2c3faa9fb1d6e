"""What only a real process shows: imports, pipes, signals, terminals and full disks."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="uses Linux signals and devices"),
]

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
    with os.fdopen(broken_pipe(), "w") as pipe:
        assert finish(start(*command, stdout=pipe)) == (0, None, "")


@pytest.mark.parametrize("command", PRINTING, ids=lambda command: command[0])
def test_a_full_disk_behind_stdout(command):
    with open("/dev/full", "w") as full:
        code, _, err = finish(start(*command, stdout=full))
    assert (code, err.count("\n")) == (2, 1)
    assert "stdout: cannot be written (No space left" in err


def broken_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    return writer


@pytest.mark.parametrize(
    ("damage", "bound", "code"),
    [
        (lambda: [os.dup2(broken_pipe(), number) for number in (1, 2)], 0.5, 0),
        (lambda: [os.dup2(broken_pipe(), number) for number in (1, 2)], 0.999, 1),
        (lambda: os.dup2(os.open("/dev/full", os.O_WRONLY), 2), 0.5, 0),
        (lambda: os.closerange(0, 3), 0.5, 0),
        (lambda: os.close(1), 0.999, 1),
    ],
    ids=["head", "head and a failed gate", "full stderr", "all closed", "closed stdout"],
)
def test_broken_streams_change_neither_the_report_nor_the_exit_code(damage, bound, code):
    command = ["eval", "--id", "logits", *DATA[:2], "--require", f"accuracy>={bound}"]
    assert finish(start(*command, "-o", "r.json", preexec_fn=damage))[0] == code
    assert json.loads(Path("r.json").read_text())["passed"] == (code == 0)


@pytest.mark.parametrize(
    ("arguments", "number", "code"),
    [(["--help"], 1, 0), (["score", "--nonsense"], 2, 2), (["score", "missing.h5"], 2, 2)],
)
def test_help_and_errors_keep_their_code_in_a_closed_pipe(arguments, number, code):
    process = start(*arguments, preexec_fn=lambda: os.dup2(broken_pipe(), number))
    assert finish(process)[0] == code


def test_a_closed_stdin_is_bad_input():
    code, _, err = finish(start("score", "-", preexec_fn=lambda: os.close(0)))
    assert (code, err.startswith("error: stdin")) == (2, True)


@pytest.mark.parametrize(
    ("patch", "code", "said"),
    [
        ("raise KeyError", 70, "This is a bug in uq"),
        ("raise EOFError", 70, "This is a bug in uq"),
        ("raise OSError(5, 'x')", 70, "This is a bug in uq"),
        # What Windows gives for a closed pipe.
        ("sys.stdout.buffer.raw._raw = Windows(); print(1, flush=True)", 0, ""),
    ],
)
def test_only_a_failed_gate_exits_with_1(patch, code, said):
    script = f"""
import errno, sys
from uq_cli.cli import app, measures

class Windows:
    def write(self, data):
        raise OSError(errno.EINVAL, "Invalid argument")

def choose(*_):
    {patch}

measures.choose, sys.argv = choose, ["uq", "measures"]
app.main()
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == code
    assert said in done.stderr if said else not done.stderr


def test_globs_reach_uq_unexpanded_on_windows():
    script = """
import os, sys, types
import typer.core
from uq_cli.cli import app

typer.core.os = types.SimpleNamespace(**vars(os) | {"name": "nt"})
sys.argv = ["uq", "eval", "--id", "member*.npz", "--format", "json"]
app.main()
"""
    for member in (1, 2):
        np.savez(f"member{member}", logits=[[member, -3], [0, 2]], labels=[0, 1])
    env = os.environ | {"PYTHONPATH": str(ROOT)}
    done = subprocess.run([sys.executable, "-c", script], env=env, capture_output=True)
    assert json.loads(done.stdout)["id"]["members"] == 2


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


@pytest.mark.parametrize(
    ("number", "name"),
    [(signal.SIGINT, "o.h5"), (signal.SIGTERM, "o.csv"), (signal.SIGHUP, "o.jsonl")],
)
def test_an_interrupt_leaves_nothing(long_job, number, name):
    # A background shell would have the child ignore SIGINT.
    process = start(*long_job, name, "-q", preexec_fn=lambda: signal.signal(number, signal.SIG_DFL))
    while process.poll() is None and not any(Path().glob(".uq-*")):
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

app.typer.Typer.__call__ = lambda *_, **__: (Handle() and None, time.sleep(1))
app.main()
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True)
    assert (done.returncode, done.stderr) == (143, b"")
