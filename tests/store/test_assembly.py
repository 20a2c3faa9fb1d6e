"""Members and shards from several files or keys, and signs that they do not belong together."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax

import uq_cli
from tests.store.cases import auroc, msp
from uq_cli import UqError, UqWarning


def test_one_key_a_member(save, reads_as, logits):
    save("a.h5", **{f"run{n}/out": z for n, z in zip((1, 2, 10), logits, strict=True)})
    with pytest.raises(UqError, match=r"--key 'run\*/out' for an ensemble"):
        uq_cli.score("a.h5")
    for key in ("run*/out", "run1,run2,run10", "run1/out..run10/out"):
        reads_as(logits, "a.h5", key=key)
    reads_as(logits[1:], ["a.h5:run2", "a.h5:run10/out"])


def test_sets_in_one_file(save, logits):
    save(
        "a.h5", **{"test/logits": logits, "test/y": logits[0].argmax(1), "svhn/logits": logits / 99}
    )
    report = uq_cli.evaluate("a.h5:test", "a.h5:svhn", measure="entropy")
    assert [r.value for r in report.results if (r.task, r.metric) == ("ood", "auroc")] == [1]


@pytest.mark.parametrize("suffix", ["h5", "npz"])
def test_shards(save, reads_as, rng, suffix):
    """There are so many rows that uq reads them in several blocks, which end inside shards."""
    logits = 3 * rng.normal(size=(40_000, 2)) + rng.normal(size=(2, 40_000, 2))
    truth, rows = logits[0].argmax(1), np.arange(40_000)
    for number, part in zip((1, 2, 10, 11), np.split(rows, [17_000, 17_001, 38_000]), strict=True):
        extra = {"labels": truth[part], "ids": part + 100, "scores/a": part / 2}
        save(f"s{number}.{suffix}", logits=logits[:, part], **extra)
        np.save(f"y{number}.npy", truth[part])
    np.save("all.npy", truth)
    for labels in (None, "y*.npy", "all.npy"):
        scores = reads_as(logits, "s*", join="samples", labels=labels, rule="log", memory="1MB")
        assert_array_equal(
            [scores["label"], scores["id"], scores["a"]], [truth, rows + 100, rows / 2]
        )
    with pytest.raises(UqError, match="--join samples"):
        uq_cli.score(["s1", "s10"])


def test_own_scores_keep_their_groups_through_shards_and_convert(save, rng):
    logits, each, shared = rng.normal(size=(2, 7, 3)), rng.random((2, 7)), rng.random(7)
    for name, part in (("s1.h5", slice(3)), ("s2.h5", slice(3, 7))):
        scores = {"scores/each": each[:, part], "scores/shared": shared[part]}
        save(name, logits=logits[:, part], axes="gnk", **scores)
    uq_cli.convert("s*", "all.h5", join="samples")
    for scores in (uq_cli.score("s*", join="samples"), uq_cli.score("all.h5")):
        assert_array_equal([scores["each"], scores["shared"]], [each.ravel(), np.tile(shared, 2)])


def test_a_bad_shard_is_named(save, logits):
    logits[1, 3, 0] = np.nan
    files = [save(f"s{n}.h5", logits=z) for n, z in enumerate(logits)]
    with pytest.raises(UqError, match=r"^s1\.h5: NaN logits in row 3\."):
        uq_cli.score(files, join="samples")
    for other, phrase in (
        ({"probs": np.eye(5)}, "kind"),
        ({"logits": logits[2], "ids": range(40)}, "no 'ids'"),
    ):
        with pytest.raises(UqError, match=phrase):
            uq_cli.score(["s0.h5", save("s3.npz", **other)], join="samples")


def test_shards_may_outnumber_file_handles(save, reads_as, logits):
    resource = pytest.importorskip("resource")
    for row in range(40):
        save(f"s{row}.{'h5' if row % 2 else 'npz'}", logits=logits[0, row : row + 1])
    reads_as(logits[0], "s*", join="samples")
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    with open("s0.npz") as probe:
        resource.setrlimit(resource.RLIMIT_NOFILE, (probe.fileno() + 15, limits[1]))
    try:
        reads_as(logits[0], "s*", join="samples")
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


@pytest.fixture
def sorted_set(rng):
    """Two good models, on rows that are sorted by class."""
    labels = np.arange(9000) // 3000
    np.save("y.npy", labels)
    return 3 * np.eye(3)[labels] + rng.normal(size=(2, 9000, 3))


@pytest.mark.parametrize(("rows", "classes"), [(9000, 3), (3000, 500)])
def test_sorted_rows_raise_no_alarm(rng, rows, classes):
    """With many classes, the checks can look at only a small share of the rows."""
    np.save("y.npy", labels := np.arange(rows) * classes // rows)
    for name in ("a.npy", "b.npy"):
        logits = rng.standard_normal((rows, classes), "f4")
        logits[np.arange(rows), labels] += 5
        np.save(name, logits)
    assert uq_cli.inspect(["a.npy", "b.npy"], labels="y.npy", strict=True)["members"] == 2


def test_traps(sorted_set, rng):
    a, b = sorted_set
    for name, values in (("a", a), ("b", b), ("copy", a), ("shuffled", rng.permutation(b))):
        np.save(f"{name}.npy", values)
    with pytest.raises(UqError, match="row order"):
        uq_cli.score(["a", "shuffled"])
    with pytest.raises(UqError, match=r"accuracy is 3\d\.\d% .* chance gives 33"):
        uq_cli.evaluate("shuffled", labels="y")
    for same in (["a", "copy"], np.stack([a, a, a])):
        with pytest.warns(UqWarning, match="Excess risk is zero"):
            uq_cli.inspect(same)
    with pytest.raises(UqError, match=r"a\.npy and copy\.npy are identical"):
        uq_cli.score(["a", "b", "copy"])


READ_THROUGH_A_COPY = ("npz-deflated", "npy-gz", "torch-old", "text", "text-gz")


def test_inspect_says_whether_a_file_can_be_read_in_parts(container, write, logits):
    [file] = uq_cli.inspect(write(container, out=logits[0]))["files"]
    assert file["seekable"] == (container not in READ_THROUGH_A_COPY)


@pytest.fixture(scope="module")
def scheduler():
    """The address of a Dask cluster on loopback, whose worker opens each input anew."""
    distributed = pytest.importorskip("distributed")
    where = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=1, processes=False, **where) as cluster:
        yield cluster.scheduler_address


@pytest.mark.slow
def test_a_worker_reads_the_same(container, write, logits, scheduler):
    probs, options = softmax(logits[0], -1), {"labels": "y", "measure": "label_doubt"}
    np.save("y.npy", truth := logits[1].argmax(1))
    name = write(container, out=probs)
    if container in READ_THROUGH_A_COPY:
        with pytest.raises(UqError, match="uq convert"):
            uq_cli.score(name, scheduler=scheduler, **options)
    else:
        found = uq_cli.score(name, scheduler=scheduler, **options)["label_doubt"]
        assert_allclose(found, 1 - probs[np.arange(40), truth], atol=1e-12)


@pytest.mark.slow
def test_a_worker_splits_off_the_same_ood_rows(save, logits, scheduler):
    is_ood = np.arange(40) % 3 == 0
    save("a.h5", logits=logits[0], group=1 * is_ood)
    report = uq_cli.evaluate("a.h5", ood_where="group=1", measure="msp", scheduler=scheduler)
    expected = auroc(msp(logits[0, ~is_ood]), msp(logits[0, is_ood]))
    assert report.value("msp", "auroc", "group=1") == pytest.approx(expected)
