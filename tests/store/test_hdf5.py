"""What HDF5 would read as zeros is an error."""

import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest

import uq_cli
from uq_cli import UqError


@pytest.fixture
def virtual(logits):
    """An ensemble over one file a member, in a folder of its own."""
    Path("run").mkdir()
    layout = h5py.VirtualLayout(logits.shape, "f8")
    for member, values in enumerate(logits):
        with h5py.File(f"run/m{member}.h5", "w") as file:
            file.create_dataset("z", data=values, chunks=(8, 5), compression="gzip")
        layout[member] = h5py.VirtualSource(f"m{member}.h5", "z", values.shape)
    with h5py.File("run/all.h5", "w") as file:
        file.create_virtual_dataset("logits", layout)
    return "run/all.h5"


def test_a_virtual_data_set_needs_all_its_sources(virtual, logits, reads_as, save):
    reads_as(logits, virtual)
    save("run/m1.h5", z=logits[1, :30])
    with pytest.raises(UqError, match=r"m1\.h5, which has fewer values"):
        uq_cli.score(virtual)
    save("run/m1.h5", other=logits[1])
    with pytest.raises(UqError, match=r"'z' in m1\.h5, which is missing"):
        uq_cli.score(virtual)
    Path("run/m1.h5").unlink()
    with pytest.raises(UqError, match=r"'z' in m1\.h5, which is missing"):
        uq_cli.score(virtual)


@pytest.mark.parametrize("rows", [40, 30])
def test_a_virtual_data_set_must_be_covered(logits, reads_as, rows):
    with h5py.File("a.h5", "w") as file:
        file["raw"] = logits[0]
        layout = h5py.VirtualLayout((40, 5), "f8")
        layout[:10] = h5py.VirtualSource(file["raw"])[:10]
        layout[10:rows] = h5py.VirtualSource(file["raw"])[10:rows]
        file.create_virtual_dataset("logits", layout)
    if rows == 40:
        reads_as(logits[0], "a.h5")
    else:
        with pytest.raises(UqError, match="have no source"):
            uq_cli.score("a.h5")


@pytest.mark.parametrize("key", ["logits", "labels", "scores/a"])
@pytest.mark.parametrize("link", [h5py.SoftLink("/gone"), h5py.ExternalLink("gone.h5", "/z")])
def test_a_link_to_nothing(save, logits, key, link):
    save("a.h5", **{"logits": logits, key: link})
    with pytest.raises(UqError, match=f"'{key}' is a link to .*missing"):
        uq_cli.score("a.h5")


def test_links_are_followed(save, logits, reads_as):
    save("b.h5", **{"test/logits": logits, "test/labels": logits[0].argmax(1)})
    links = {"out": h5py.ExternalLink("b.h5", "test"), "notes": h5py.SoftLink("/gone")}
    save("a.h5", loop=h5py.SoftLink("/"), **links)
    assert "label" in reads_as(logits, "a.h5")


def test_raw_storage_that_is_cut_short(logits, reads_as):
    logits.tofile("raw.bin")
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("logits", logits.shape, "f8", external=[("raw.bin", 0, logits.nbytes)])
    reads_as(logits, "a.h5")
    logits[:2].tofile("raw.bin")
    with pytest.raises(UqError, match=r"stored in raw\.bin"):
        uq_cli.score("a.h5")


def test_a_writer_that_stopped_early(logits):
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("logits", (40, 5), "f8", chunks=(10, 5))[:30] = logits[0, :30]
        file.create_dataset("probs", (40, 5), "f8")
    with pytest.raises(UqError, match="only 3 of its 4 chunks were written"):
        uq_cli.score("a.h5", key="logits")
    with pytest.raises(UqError, match="never written"):
        uq_cli.score("a.h5", key="probs")


def test_a_filter_that_is_not_installed():
    with h5py.File("a.h5", "w") as file:
        options = {"compression": 511, "allow_unknown_filter": True}
        data = file.create_dataset("logits", (2, 2), "f4", chunks=(2, 2), **options)
        data.id.write_direct_chunk((0, 0), np.zeros(4, "f4").tobytes())
    with pytest.raises(UqError, match="filter 511"):
        uq_cli.score("a.h5")


@pytest.mark.slow
def test_an_installed_hdf5plugin_is_imported(logits):
    hdf5plugin = pytest.importorskip("hdf5plugin")
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("logits", data=logits[0], **hdf5plugin.Zstd())
    command = [sys.executable, "-m", "uq_cli", "score", "a.h5"]  # This process has imported it.
    rows = subprocess.check_output(command, text=True).splitlines()[1:]
    assert [int(row.split(",")[1]) for row in rows] == logits[0].argmax(1).tolist()


def test_a_locked_file_is_not_called_damaged(save, logits):
    fcntl = pytest.importorskip("fcntl")
    with open(save("a.h5", logits=logits), "rb") as file:
        fcntl.flock(file, fcntl.LOCK_EX)  # As HDF5 does in a program that is writing.
        with pytest.raises(UqError, match=r"^a\.h5: the file is locked"):
            uq_cli.score("a.h5")


def test_a_damaged_heap_of_text_does_not_hang(save):
    data = bytearray(Path(save("a.h5", logits=np.eye(2) - 3, axes="nk")).read_bytes())
    data[data.index(b"GCOL") + 9] ^= 4  # It now claims a kilobyte more.
    Path("a.h5").write_bytes(data + bytes(2000))
    with pytest.raises(UqError, match="damaged"):
        uq_cli.score("a.h5")
