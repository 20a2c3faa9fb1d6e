"""However outputs are saved, they give the scores that SciPy gives for them."""

import itertools
from pathlib import Path

import h5py
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import log_softmax, softmax

import uq_cli
from tests.store.cases import Notes
from uq_cli import UqError

# The labels here are arbitrary.
pytestmark = pytest.mark.filterwarnings("ignore:.*accuracy is", "ignore:.*are identical")


@pytest.mark.parametrize("name", ["a.h5", "a.npz"])
@pytest.mark.parametrize("dtype", ["f2", "f4", ">f4", ">f8", "i1", "u2", np.longdouble])
def test_types(save, logits, name, dtype, reads_as):
    reads_as(logits, save(name, logits=(logits + 15).astype(dtype)))


@pytest.mark.parametrize("name", ["a.h5", "a.npz"])
@pytest.mark.parametrize("axes", ["".join(p) for p in itertools.permutations("mnk")])
def test_axes(save, logits, name, axes, reads_as):
    reads_as(logits, save(name, logits=np.einsum(f"mnk->{axes}", logits), axes=axes))


@pytest.mark.parametrize("write", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("order", "CF")
def test_npz_layouts(logits, write, order, reads_as):
    write("a.npz", labels=np.arange(40) % 5, logits=np.array(logits, order=order), axes="mnk")
    assert reads_as(logits, "a.npz")["label"].tolist() == [0, 1, 2, 3, 4] * 8


def test_hdf5_as_people_write_it(logits, reads_as):
    with h5py.File("outputs.bin", "w") as file:
        stored = logits.transpose(1, 0, 2)
        file.create_dataset("val/out", data=stored, chunks=(7, 2, 5), compression="gzip")
        file["val/out"].attrs["axes"] = np.bytes_("NMK")
        file.attrs["labels"] = np.full((40, 1), 2.0)
        file["ids"] = [f"é{i}" for i in range(40)]
        file["scores/knn/deep"] = np.arange(40)
    scores = reads_as(logits, "outputs.bin", key="val/out", kind="logits", rule="log")
    assert (scores["label"][3], scores["id"][3], scores["knn/deep"][3]) == (2, "é3", 3)


def test_probabilities_are_renormalised(save, logits, reads_as):
    reads_as(logits, save("a.h5", probs=0.992 * softmax(logits, -1)))
    reads_as(logits, save("b.h5", log_probs=0.005 + log_softmax(logits, -1)))
    with pytest.raises(UqError, match="--kind probs"):
        uq_cli.score(save("c.h5", logits=softmax(logits, -1)))
    reads_as(logits, "c.h5", kind="probs")


@pytest.mark.parametrize(
    ("stored", "option", "vacuity"),
    [
        ({}, None, 2 / 8),
        ({"prior": 0.5}, None, 1 / 7),
        ({"prior": [1, 2]}, None, 3 / 9),
        ({"prior": 9}, "1,3", 0.4),
    ],
)
def test_prior(save, stored, option, vacuity):
    scores = uq_cli.score(save("a.h5", evidence=[[2, 4]], **stored), prior=option)
    assert_allclose(scores["vacuity"], vacuity)


def test_one_file_a_member(save, logits, reads_as):
    for member, name in enumerate(["m1.h5", "m2.npz", "m10.h5"]):
        save(name, logits=logits[member], labels=np.arange(40) % 5)
    reads_as(logits, "m*")
    reads_as(logits, [save("two.h5", logits=logits[:2]), "m10"])
    assert [file["path"] for file in uq_cli.inspect("m*")["files"]] == ["m1.h5", "m2.npz", "m10.h5"]


def test_dirichlet_files_are_groups(save):
    files = [save("a.h5", evidence=[[2, 4]]), save("b.h5", evidence=[[0, 2]])]
    scores = uq_cli.score(files, measure="vacuity")
    assert (scores["group"].tolist(), scores["vacuity"].tolist()) == ([0, 1], [0.25, 0.5])


def test_shuffled_members_are_refused(save, rng):
    logits = rng.normal(size=(200, 5))
    files = [save("a.h5", logits=logits), save("b.h5", logits=rng.permutation(logits))]
    with pytest.raises(UqError, match="row order"):
        uq_cli.score(files)


def test_further_sample_axes_are_kept(rng, reads_as):
    logits, labels = rng.normal(size=(2, 6, 4, 3, 5)), rng.integers(0, 4, (6, 3, 5))
    scores = reads_as(np.moveaxis(logits, 2, -1), logits, axes="mnkhw", labels=labels)
    assert (scores["label"] == labels).all()


def test_the_one_reading_that_fits_is_announced(logits, reads_as):
    stored, notes = logits.transpose(1, 0, 2), Notes()
    reads_as(logits, stored, labels=np.arange(40) % 5, monitor=notes)
    assert "40 samples x 3 members x 5 classes (--axes" in notes.text
    reads_as(logits[:1], logits[0].T, labels=np.arange(40) % 5)


@pytest.mark.parametrize(("shape", "labels"), [((40, 5, 5), np.arange(40) % 5), ((40, 3, 5), None)])
def test_several_readings_are_listed(shape, labels):
    with pytest.raises(UqError, match=r"--axes nmk for 40 samples.*--axes nkm"):
        uq_cli.score(np.zeros(shape), labels=labels)


def test_folders(monkeypatch, save):
    for name in ("sample_data/a.h5", "sample_data/b.h5", "c.h5", "other/a.npz"):
        save(name, logits=[[0, 2]])

    def found(*names, **options):
        return [Path(file["path"]).as_posix() for file in uq_cli.inspect(names, **options)["files"]]

    assert found("a", "sample_data/b.h5") == ["sample_data/a.h5", "sample_data/b.h5"]
    assert found("a", dir="other") == ["other/a.npz"]
    with pytest.raises(UqError, match="does not mix"):
        found("a", "c")
    with pytest.raises(UqError, match="no such file in other"):
        found("b", dir="other")
    save("a.h5", logits=[[0, 2]])
    assert found("a") == ["a.h5"]
    save("a.npz", logits=[[0, 2]])
    with pytest.raises(UqError, match=r"could be a\.h5 or a\.npz"):
        found("a")
    monkeypatch.setenv("UQ_DIR", "other")
    assert found("a") == ["other/a.npz"]


@pytest.mark.parametrize("write", [np.savez, np.savez_compressed])
def test_a_damaged_npz_never_gives_other_scores(rng, logits, write, reads_as):
    write("a.npz", logits=logits)
    whole, refused = Path("a.npz").read_bytes(), 0
    for place in [*range(0, 200, 5), *rng.integers(0, len(whole), 20), *range(-80, 0, 2)]:
        damaged = bytearray(whole)
        damaged[place] ^= 1 << int(rng.integers(8))
        Path("a.npz").write_bytes(damaged)
        try:
            reads_as(logits, "a.npz")
        except UqError:
            refused += 1
    assert refused > 30


def test_an_ood_set_takes_its_reading_from_the_id_set(logits):
    stored = logits.transpose(1, 0, 2)
    report = uq_cli.evaluate(stored, stored[:20], labels=np.arange(40) % 5)
    assert str(report.ood[0].header) == "logits, 3 members x 20 samples x 5 classes"


def test_labels_of_other_classes_can_be_skipped(save, logits, reads_as):
    save("ood.h5", logits=logits, labels=np.arange(40))
    with pytest.raises(UqError, match="--labels none"):
        uq_cli.score("ood")
    assert "label" not in reads_as(logits, "ood", labels="none")
