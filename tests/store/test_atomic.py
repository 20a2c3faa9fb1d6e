"""An output never harms an input, or opens a private file to others."""

import gzip
import os
import stat
from pathlib import Path

import h5py
import numpy as np
import pytest

import uq_cli
from uq_cli import UqError


def refused(target, workflow, *arguments, **options):
    before = Path(target).read_bytes()
    with pytest.raises(UqError, match="this is an input"):
        workflow(*arguments, out=target, **options)
    assert Path(target).read_bytes() == before


@pytest.mark.parametrize("way", ["link", "group", "chain", "virtual", "storage", "gzip"])
def test_a_file_that_an_hdf5_input_points_to(save, logits, reads_as, way):
    real = save("run/real.h5", **{"test/logits": logits})
    save("run/middle.h5", logits=h5py.ExternalLink("real.h5", "test/logits"))
    with h5py.File("run/in.h5", "w") as file:
        if way == "virtual":
            layout = h5py.VirtualLayout(logits.shape, "f8")
            layout[:] = h5py.VirtualSource("real.h5", "test/logits", logits.shape)
            file.create_virtual_dataset("logits", layout)
        elif way == "storage":
            file.create_dataset("logits", data=logits, external=(real := "values.h5"))
        elif way == "group":
            file["test"] = h5py.ExternalLink("real.h5", "test")
        elif way == "chain":
            file["logits"] = h5py.ExternalLink("middle.h5", "logits")
        else:
            name = os.path.abspath(real) if way == "gzip" else "real.h5"
            file["logits"] = h5py.ExternalLink(name, "test/logits")
    if way == "gzip":
        Path("run/in.h5").write_bytes(gzip.compress(Path("run/in.h5").read_bytes()))
    refused(real, uq_cli.score, "run/in.h5")
    refused(real, uq_cli.convert, "run/in.h5")
    reads_as(logits, "run/in.h5", out=save("real.h5", unrelated=[1]), overwrite=True)


def test_a_file_inside_a_zarr_folder(write, logits):
    folder = write("zarr3", logits=logits, labels=logits[0].argmax(1))
    refused(f"{folder}/zarr.json", uq_cli.evaluate, folder)


def test_the_file_of_class_names(save, logits):
    Path("names.csv").write_text("a\nb\nc\nd\ne\n")
    save("a.h5", logits=logits, labels=logits[0].argmax(1))
    for workflow in (uq_cli.score, uq_cli.evaluate):
        refused("names.csv", workflow, "a.h5", class_names="names.csv")


def test_the_file_that_stdin_is_redirected_from(logits, monkeypatch):
    np.savetxt("z.csv", logits[0], delimiter=",")
    with open("z.csv") as file:
        monkeypatch.setattr("sys.stdin", file)
        refused("z.csv", uq_cli.score, "-")


@pytest.mark.skipif(os.name == "nt", reason="Windows has no such modes")
@pytest.mark.parametrize("mode", [0o600, 0o664, 0o444])
def test_a_replaced_file_keeps_its_mode(logits, mode):
    """While it is being written, the new file is private."""
    Path("out").mkdir()
    (path := Path("out/a.h5")).touch()
    path.chmod(mode)
    unfinished = set()

    class Watcher(uq_cli.Monitor):
        def progress(self, *_, **__):
            others = set(path.parent.iterdir()) - {path}
            unfinished.update(stat.S_IMODE(file.stat().st_mode) for file in others)

    uq_cli.convert(logits, path, monitor=Watcher())
    assert unfinished == {0o600}
    assert stat.S_IMODE(path.stat().st_mode) == mode
    with h5py.File(path) as file:
        np.testing.assert_array_equal(file["logits"], logits)
