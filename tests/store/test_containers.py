"""Every container gives back what was put in it, or says clearly why it cannot."""

import gzip
import io
import itertools
import json
import os
import pickle
import re
import shutil
import subprocess
import sys
import warnings
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from safetensors.numpy import save_file

import uq_cli
from uq_cli import UqError

ORDERS = ["".join(letters) for letters in itertools.permutations("mnk")]
TYPES = ["f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", ">f2", ">f4", ">f8", ">i2"]


@pytest.mark.slow
def test_every_type_and_axis_order_comes_back(container, write, reads_as, logits, rng):
    is_text, is_torch = "text" in container, container.startswith(("torch", "safe"))
    types = TYPES[:8] + ["bfloat16"] * is_torch  # What all their writers take.
    types += [] if is_torch or container in ("zarr3", "zarr-zip") else TYPES[8:]
    orders = ["nk", "kn"] if is_text else ORDERS
    for dtype, axes in zip(types, itertools.cycle(rng.permutation(orders))):
        values = np.einsum(f"mnk->{axes}", logits[:1] if is_text else logits)
        values = np.array(values + 15 * ("u" in dtype), order=rng.choice(["C", "F"]))
        values = torch.tensor(values).bfloat16() if dtype == "bfloat16" else values.astype(dtype)
        name = write(container, out=values)
        reads_as(logits[0] if is_text else logits, name, axes=axes, kind="logits")


def test_the_digest_does_not_depend_on_the_container(container, write, logits):
    name = write(container, out=logits[0])
    assert uq_cli.inspect(name)["data"] == uq_cli.inspect(logits[0])["data"]


@pytest.mark.slow
def test_damage_ends_in_a_result_or_a_message(container, write, logits, rng):
    name = Path(write(container, logits=logits[0].astype("f4"), labels=logits[0].argmax(1)))
    files = sorted(path for path in name.rglob("*") if path.is_file()) if name.is_dir() else [name]
    clean = uq_cli.score(name, measure="msp")["msp"]
    has_checksums = container.startswith("npz") or container in ("npy-gz", "text-gz", "torch")
    for trial in range(24):
        file = files[rng.integers(len(files))]
        whole = file.read_bytes()
        damaged = bytearray(whole[: rng.integers(len(whole))] if trial % 3 == 0 else whole)
        if trial % 3:  # Half among the first bytes, which say how to read the rest.
            reach = len(whole) if trial % 3 == 1 else min(len(whole), 200)
            damaged[rng.integers(reach)] ^= 1 << int(rng.integers(8))
        file.write_bytes(damaged)
        with warnings.catch_warnings(action="ignore", category=uq_cli.UqWarning):
            try:
                scores = uq_cli.score(name, measure="msp")["msp"]
            except UqError as error:
                assert re.fullmatch(f"{name}: .*", str(error))  # noqa: PT017
            else:
                assert trial % 3 or container == "text"  # A table can be cut between two cells.
                assert np.array_equal(scores, clean) if has_checksums else np.isfinite(scores).all()
        file.write_bytes(whole)


@pytest.mark.parametrize("protocol", [4, 5])
@pytest.mark.parametrize("zipped", [True, False])
def test_a_newer_pickle_protocol_is_not_called_damaged(logits, protocol, zipped):
    options = {"pickle_protocol": protocol, "_use_new_zipfile_serialization": zipped}
    torch.save(torch.tensor(logits), "a.pt", **options)
    with pytest.raises(UqError, match=f"pickle protocol {protocol}, .* without the argument"):
        uq_cli.score("a.pt")


@pytest.mark.skipif(sys.platform != "linux", reason="reads the list of open files from /proc")
@pytest.mark.parametrize("container", ["zarr-zip", "torch", "hdf5", "npz"])
def test_a_temporary_copy_is_closed_before_it_is_deleted(container, write, logits, monkeypatch):
    """Windows cannot delete a file that is open or mapped."""
    path, held, delete = Path(write(container, logits=logits)), [], shutil.rmtree
    if container == "torch":  # A list of scalars is read through torch's own map of the file.
        arrays = {"logits": torch.tensor(logits), "ids": [torch.tensor(i) for i in range(40)]}
        torch.save(arrays, path)
    path.write_bytes(gzip.compress(path.read_bytes()))

    def spy(folder, **options):
        files = [os.path.realpath(link) for link in Path("/proc/self/fd").iterdir()]
        held.append(str(folder) in "".join(files) + Path("/proc/self/maps").read_text())
        delete(folder, **options)

    monkeypatch.setattr(shutil, "rmtree", spy)
    uq_cli.score(path)
    assert set(held) == {False}


def test_stdin_takes_any_of_them(uq, write, logits):
    expected = uq("score", write("npz", logits=logits[0])).stdout
    for container in ("npy", "text-gz", "safetensors"):
        piped = Path(write(container, logits=logits[0])).read_bytes()
        assert uq("score", "-", input=piped).stdout == expected


@pytest.mark.slow
def test_only_torch_files_load_torch(write, logits):
    names = [write(c, logits=logits[0]) for c in ("npy", "npz", "text")]
    names.append(write("safetensors", logits=torch.tensor(logits).bfloat16()))
    code = "import sys, uq_cli; [uq_cli.inspect(n) for n in sys.argv[1:]]; print(*sys.modules)"
    code = f"import sys; sys.path.insert(0, {str(Path(uq_cli.__file__).parents[1])!r}); {code}"
    loaded = subprocess.check_output([sys.executable, "-c", code, *names], text=True).split()
    assert "safetensors" in loaded
    assert not {"torch", "zarr", "scipy"} & set(loaded)


def test_torch_views_and_nesting(reads_as, logits):
    wide = torch.zeros(3, 81, 9)
    wide[:, 1::2, 2:7] = torch.tensor(logits)
    labels = logits[0].argmax(1).tolist()
    saved = {
        "epoch": 3,
        "unused": torch.ones(9),
        "test": {"logits": wide[:, 1::2, 2:7], "y": labels},
    }
    torch.save(saved, "a.pt")
    assert reads_as(logits, "a")["label"].tolist() == labels
    torch.save(torch.tensor(logits, requires_grad=True), "b.pt")
    reads_as(logits, "b.pt")
    torch.save(list(torch.tensor(logits)), "c.pt")
    reads_as(logits, "c.pt", key="*")
    torch.save((torch.tensor(logits[0]), torch.tensor(labels)), "d.pt")
    assert reads_as(logits[0], "d.pt", labels="1")["label"].tolist() == labels


def test_a_torch_file_is_read_from_disk_and_verified(logits):
    torch.save({"logits": torch.tensor(logits)}, "a.pt")
    whole = Path("a.pt").read_bytes()
    Path("a.pt").write_bytes(whole.replace(logits[1, 7].tobytes(), logits[2, 9].tobytes()))
    with pytest.raises(UqError, match="Bad CRC"):
        uq_cli.score("a.pt")


def test_a_torch_file_that_was_zipped_again(reads_as, logits):
    torch.save(torch.tensor(logits), saved := io.BytesIO())
    with zipfile.ZipFile(saved) as old, zipfile.ZipFile("a.pt", "w", zipfile.ZIP_DEFLATED) as new:
        for name in old.namelist():
            new.writestr(name, old.read(name))
    reads_as(logits, "a.pt")


class Marker:
    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


def test_no_container_is_unpickled(logits):
    torch.save({"logits": torch.tensor(logits), "x": Marker()}, "a.pt")
    np.save("a.npy", np.array([Marker()]))
    Path("a.pkl").write_bytes(pickle.dumps(Marker()))
    for name, phrase in (("a.pt", "more than tensors"), ("a.npy", "pickled"), ("a.pkl", "pickle")):
        with pytest.raises(UqError, match=phrase):
            uq_cli.score(name)
    assert not Path("unpickled").exists()


def test_a_zarr_codec_is_not_unpickled(write, logits):
    name = Path(write("zarr2", logits=logits[0, :2]))
    settings = json.loads((name / "logits/.zarray").read_text())
    settings |= {"compressor": {"id": "pickle"}}
    (name / "logits/.zarray").write_text(json.dumps(settings))
    (name / "logits/0.0").write_bytes(pickle.dumps(Marker()))
    with pytest.raises(UqError, match="pickle"):
        uq_cli.score(name)
    assert not Path("unpickled").exists()


def test_a_zarr_array_with_chunks_missing(write, logits):
    name = Path(write("zarr2", logits=logits[0]))
    (name / "logits/1.0").unlink()
    with pytest.raises(UqError, match="lacks 1 of its 3 chunks"):
        uq_cli.score(name)
    assert_allclose(uq_cli.score(name, measure="msp", allow="blank-rows")["msp"][16:32], 0.8)
    (name / "logits/0.0").unlink()
    with pytest.raises(UqError, match="only 1 of its 3 chunks"):
        uq_cli.score(name)


def test_zarr_shards_and_labels_of_zeros(reads_as, logits):
    group = pytest.importorskip("zarr").open_group("a.zarr", mode="w")
    group.create_array("logits", shape=(40, 5), dtype="f4", chunks=(4, 5), shards=(16, 5))
    group["logits"][:] = logits[0]
    group.create_array("labels", shape=(40,), dtype="i1", chunks=(4,))[:4] = -1
    assert reads_as(logits[0], "a")["label"].tolist() == [-1] * 4 + [0] * 36
    group.create_array("huge", shape=(10**12, 5), dtype="i1", chunks=(4, 5))[0] = 1
    with pytest.raises(UqError, match="only 1 of its 250,000,000,000 chunks"):
        uq_cli.score("a.zarr:huge")


def test_settings_in_metadata(reads_as, logits):
    stored = np.ascontiguousarray(logits.transpose(1, 2, 0))
    settings = {"axes": "nkm", "class_names": list("abcde"), "set": "7"}
    save_file(
        {"out": stored}, "a.safetensors", settings | {"class_names": json.dumps(list("abcde"))}
    )
    zarr = pytest.importorskip("zarr")
    zarr.create_array("b.zarr", data=stored, attributes=settings)
    for name in "ab":
        reads_as(logits, name)
        found = uq_cli.inspect(name)
        assert (found["class_names"], found["set"]) == (list("abcde"), "7")


def test_bfloat16_as_numpy_saves_it(reads_as, logits):
    np.save("a.npy", torch.tensor(logits).bfloat16().view(torch.int16).numpy().view("V2"))
    reads_as(logits, "a.npy")


def test_arrays_appended_to_one_npy_are_not_cut_short(logits):
    with open("a.npy", "wb") as file:
        np.save(file, logits[0])
        np.save(file, logits[1])
    with pytest.raises(UqError, match="one after another"):
        uq_cli.score("a.npy")
