"""The user's own arrays and image folders; splits, conversions and shifts."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from pyarrow import parquet

from uq_cli import UqError
from uq_cli.train.data.conform import conform
from uq_cli.train.data.images import read_image
from uq_cli.train.data.names import parse_sets
from uq_cli.train.data.samples import Samples
from uq_cli.train.data.shifts import SHIFTS, shifted
from uq_cli.train.settings import DataChoice

IMAGES = np.random.default_rng(0).integers(256, size=(40, 6, 7, 3), dtype=np.uint8)
PIXELS = IMAGES.transpose(0, 3, 1, 2) / 255
Y = np.arange(40) % 4
MISSING = ["nan", "NA", "None", "", "-100"]


def values(samples):
    rows = samples.read(np.arange(samples.count))
    return rows / 255 if rows.dtype == np.uint8 else rows


@pytest.mark.parametrize(
    ("name", "x", "y", "inputs", "labels"),
    [
        ("a.npz", "x_{}", "y_{}", IMAGES, Y),
        ("a.npz", "X_{}", "Y_{}", IMAGES / 255, Y + 1),
        ("a.npz", "{}_images", "{}_labels", IMAGES.astype(">f4"), Y[:, None].astype(float)),
        ("a.npz", "x_{}", "y_{}", PIXELS, np.array(list("abcd"))[Y]),
        ("a.h5", "{}/x", "{}/y", IMAGES.astype(int), np.eye(4)[Y]),
    ],
)
def test_arrays_as_people_save_them(loader, save, name, x, y, inputs, labels):
    parts = {"train": slice(30), "test": slice(30, 40)}
    arrays = {
        key.format(s): a[rows] for s, rows in parts.items() for key, a in ((x, inputs), (y, labels))
    }
    data = loader.training_data(DataChoice(save(name, **arrays), val_size=0))
    assert_allclose(values(data.test), PIXELS[30:], atol=1e-7)
    assert_array_equal(data.test.labels, Y[30:])
    assert_allclose(data.input_spec.mean, PIXELS[:30].mean((0, 2, 3)), rtol=1e-6)
    assert_allclose(data.input_spec.std, PIXELS[:30].std((0, 2, 3)), rtol=1e-6)


def test_one_array_is_split_by_class_without_overlap(loader, save):
    x, y = np.stack([1e9 + np.arange(200), np.ones(200)], axis=1), np.arange(200) // 50 > 0
    data = loader.training_data(DataChoice(save("a.h5", features=x, labels=y)))
    parts = (data.train, data.val, data.test)
    assert [np.bincount(part.labels).tolist() for part in parts] == [[35, 105], [5, 15], [10, 30]]
    assert sorted(np.concatenate([values(part)[:, 0] for part in parts])) == x[:, 0].tolist()
    assert_allclose(data.input_spec.std, [values(data.train)[:, 0].std(), 1])


def test_the_run_s_own_data_is_split_alike_for_prediction(loader):
    choice = DataChoice("digits", classes="2-4,9")
    data = loader.training_data(choice)
    assert data.input_spec.class_names == ("2", "3", "4", "9")
    assert data.test.count + data.held_out.count == round(1797 / 5)
    for split in ("test", "val"):
        again = loader.other_set(
            parse_sets("digits", None, None)[0], choice, data.input_spec, split
        )
        assert_array_equal(values(again), values(getattr(data, split)))
        assert_array_equal(again.labels, getattr(data, split).labels)


@pytest.mark.parametrize(
    ("classes", "saved", "labels"),
    [
        ([0, 1, 2, 3], [2, -1, 7], [2, -1]),
        ([0, 1], [1, -1, -1], [1, -1, -1]),
        ([-1, 1], [1, -1, -100], [1, 0, -1]),
        ([-1, 1], [-1, -1], [0, 0]),
        (["+", "-"], ["-", "?"], [1, -1]),
        (["cat", "hot dog"], ["Cat", "cat", "Hot_Dog", "fox"], [0, 0, 1]),
        (["cat", "dog"], ["dog", *MISSING], [1, -1, -1, -1, -1, -1]),
        (["0", "1"], ["1.0", "nan"], [1, -1]),
        (["A", "a", "b", "cat"], ["a ", "CAT", "B"], [1, 3]),
    ],
)
def test_the_training_rows_decide_what_other_labels_mean(loader, save, classes, saved, labels):
    """The rows that `labels` leaves out are of a new class."""
    x, y = IMAGES[: len(saved)], np.resize(classes, 40)
    choice = DataChoice(
        str(Path(save("a.npz", x_train=IMAGES, y_train=y, x_test=x, y_test=saved)).resolve())
    )
    data = loader.training_data(choice)
    assert data.input_spec.class_names == tuple(map(str, classes))
    assert data.test.labels.tolist() == labels
    assert (data.held_out.count if data.held_out else 0) == len(saved) - len(labels)
    save("b.npz", x=x[: len(labels)], y=saved[: len(labels)])
    for name in ("a.npz", "b.npz"):
        again = loader.other_set(*parse_sets(name, None, None), choice, data.input_spec)
        assert again.labels.tolist() == labels


def test_class_folders_may_be_spelt_otherwise_in_the_test_folder(loader):
    for name in ("train/cat", "train/dog", "test/Cat", "test/dog", "test/None"):
        Path("set", name).mkdir(parents=True)
        for row in range(2):
            Image.fromarray(IMAGES[row]).save(f"set/{name}/{row}.png")
    data = loader.training_data(DataChoice("set"))
    assert (data.test.labels.tolist(), data.held_out) == ([0, 0, -1, -1, 1, 1], None)
    Path("set/test/None").rename("set/train/None")
    with pytest.raises(UqError, match="the label 'None'"):
        loader.training_data(DataChoice("set"))


def test_a_files_own_list_of_classes_is_taken_at_its_word(loader, save):
    names = ["crane", "Cardigan", "cardigan", "crane", "None"]
    arrays = {"x_train": IMAGES, "y_train": np.arange(40) % 5, "x_test": IMAGES[:4]}
    save("a.npz", **arrays, y_test=[3, 1, 4, -1], class_names=names)
    data = loader.training_data(DataChoice("a.npz", val_size=0))
    assert data.input_spec.class_names == ("crane (0)", *names[1:3], "crane (3)", "None")
    assert_array_equal(data.train.labels, arrays["y_train"])
    assert data.test.labels.tolist() == [3, 1, 4, -1]
    data = loader.training_data(DataChoice("a.npz", classes="0,2"))
    assert (data.test.labels.tolist(), data.held_out.count) == ([-1], 3)


def test_image_folders(loader):
    for row, image in enumerate(IMAGES):
        path = Path("pets", "train" if row < 30 else "valid", ("cat", "dog")[row % 2], f"{row}.PNG")
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).convert("RGBA" if row % 3 else "RGB").save(path)
    for junk in ("train/cat/._1.png", "train/.DS_Store", "train/cat/Thumbs.db"):
        Path("pets", junk).write_text("junk")
    data = loader.training_data(DataChoice("pets"))
    assert data.input_spec.class_names == ("cat", "dog")
    assert data.test.ids[:2].tolist() == ["cat/30.PNG", "cat/32.PNG"]
    assert_allclose(values(data.test), [*PIXELS[30::2], *PIXELS[31::2]])
    Path("pets/train/dog/29.PNG").write_text("not an image")
    with pytest.raises(UqError, match=r"29\.PNG: this image cannot be read"):
        loader.training_data(DataChoice("pets"))


@pytest.mark.parametrize(
    ("folders", "classes", "test_rows"),
    [
        ("bus car train", "bus car train", 6),
        ("bullet_train test_tube valley", "bullet_train test_tube valley", 6),
        ("train/a train/b notes", "a b", 4),
        ("Training/a Training/b Testing/a Testing/b", "a b", 20),
        ("seg_train/a seg_train/b seg_test/a seg_pred", "a b", 10),
        ("Training/a Training/b Test/a Test/b test-extra", "a b", 20),
        ("train test1", None, None),
    ],
)
def test_folders_of_splits_are_told_from_folders_of_classes(loader, folders, classes, test_rows):
    for name in folders.split():
        Path("set", name).mkdir(parents=True)
        for row in range(10):
            Image.fromarray(IMAGES[row]).save(f"set/{name}/{row}.png")
    if classes is None:
        with pytest.raises(UqError, match="no labels"):
            loader.training_data(DataChoice("set"))
        return
    data = loader.training_data(DataChoice("set"))
    assert (" ".join(data.input_spec.class_names), data.test.count) == (classes, test_rows)


def test_a_range_of_numbers_that_were_saved_as_text(loader, save):
    save("a.npz", x=IMAGES, y=(np.arange(40) % 12).astype(str))
    assert loader.training_data(DataChoice("a.npz", "1-3")).input_spec.class_names == (
        "1",
        "2",
        "3",
    )


def test_class_names_mean_the_same_in_every_split(loader, save):
    arrays = {"x_train": IMAGES, "y_train": Y + 1, "x_test": IMAGES[:2], "y_test": [1, 3]}
    test = loader.training_data(DataChoice(save("a.npz", **arrays, class_names=[1, 2, 3, 4]))).test
    assert [test.class_names[label] for label in test.labels] == ["1", "3"]


def test_a_table_with_a_column_of_feature_lists(loader):
    x = np.arange(80.0).reshape(40, 2)
    parquet.write_table(pa.table({"features": list(x), "label": Y}), "a.parquet")
    test = loader.training_data(DataChoice("a.parquet")).test
    assert_array_equal(values(test)[:, 0] // 2 % 4, test.labels)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        *(({"x": IMAGES, "y": np.array([*"abc", w])[Y]}, f"label '{w}'") for w in MISSING),
        ({"x": IMAGES, "y": np.array(["cat", "Cat", "a", "b"])[Y]}, "'Cat' and 'cat' would be two"),
        ({"x": IMAGES, "y": Y - 1, "class_names": list("abc")}, "no label in row 0"),
        ({"x": IMAGES, "y": Y - 1}, "if they are a class, give it another label"),
        ({"x": IMAGES, "y": Y, "x_test": IMAGES, "y_test": Y}, "only test. Name them 'x_train'"),
        ({"x_train": IMAGES / 255, "y_train": Y, "x_test": IMAGES, "y_test": Y}, "White is 255"),
    ],
)
def test_arrays_that_would_train_the_wrong_model_are_refused(loader, save, arrays, message):
    with pytest.raises(UqError, match=message):
        loader.training_data(DataChoice(save("a.npz", **arrays)))


@pytest.mark.parametrize(
    ("train", "other", "is_sound"),
    [(1, 1.2, False), (1.2, 1, False), (4, 1, False), (1, 255, True), (1, 0.1, True), (1, 0, True)],
)
def test_a_set_whose_white_is_mistaken_is_refused(loader, save, train, other, is_sound):
    choice = DataChoice(save("a.npz", x=PIXELS * train, y=Y))
    spec = loader.training_data(choice).input_spec
    (name,) = parse_sets(save("b.npz", x=PIXELS * other), None, None)
    if is_sound:
        assert_allclose(values(loader.other_set(name, choice, spec)), PIXELS * min(other, 1), 1e-6)
        return
    with pytest.raises(UqError, match="White is 255"):
        loader.other_set(name, choice, spec)


@pytest.mark.parametrize(
    ("train", "other"), [(IMAGES // 32, "b.npz"), (np.uint8(IMAGES > 250) * 9, "fog:5")]
)
def test_dark_images_may_meet_bright_ones(loader, save, train, other):
    choice = DataChoice(str(Path(save("a.npz", x=train, y=Y)).resolve()))
    save("b.npz", x=IMAGES | 128)
    spec = loader.training_data(choice).input_spec
    (name,) = parse_sets(other, choice.name, None)
    assert values(loader.other_set(name, choice, spec)).mean() > 0.5


def test_classes_are_chosen_without_the_spaces_around_their_names(loader, save):
    save("a.npz", x=IMAGES, y=np.array(["ant ", "bee ", "moth", "wasp"])[Y])
    spec = loader.training_data(DataChoice("a.npz", "bee,moth")).input_spec
    assert spec.class_names == ("bee ", "moth")


def test_deep_and_turned_images():
    grey = IMAGES[0, ..., 0]
    Image.fromarray(grey.astype(np.uint16) * 257).save("deep.png")
    exif = Image.Exif()
    exif[0x0112] = 6  # To be shown turned clockwise.
    Image.fromarray(np.rot90(grey)).save("turned.png", exif=exif)
    for name in ("deep.png", "turned.png"):
        assert_array_equal(read_image(Path(name), None), [grey] * 3)


def test_other_sets_take_the_training_form():
    wide = np.zeros((1, 3, 16, 48), np.uint8)
    wide[:, 1, :, 12:36] = 255  # Green in the middle, with black sides that the crop removes.
    assert_allclose(values(conform("a", Samples.of(wide), (1, 4, 4), True)), 0.587, rtol=1e-6)
    grey = Samples.of(IMAGES[:, None, ..., 0])
    assert_allclose(values(conform("a", grey, (3, 6, 7), True)), PIXELS[:, [0, 0, 0]], rtol=1e-6)


@pytest.mark.parametrize("name", SHIFTS)
def test_shifts_grow_stronger_and_ignore_batching(name):
    clean = Samples.of(np.kron(PIXELS, np.ones((4, 4))).astype(np.float32))
    copies = [shifted(clean, name, strength) for strength in range(1, 6)]
    distances = [np.abs(values(copy) - values(clean)).mean() for copy in copies]
    assert (np.diff([0, *distances]) > 0).all()
    assert 0 <= values(copies[4]).min() < values(copies[4]).max() <= 1
    assert_array_equal(copies[2].read(np.array([7, 3])), values(copies[2])[[7, 3]])


def test_noise_has_the_stated_deviations():
    grey = Samples.of(np.full((20, 1, 32, 32), 0.5, np.float32))
    deviations = [values(shifted(grey, "noise", strength)).std() for strength in (2, 3, 4)]
    assert_allclose(deviations, [0.05, 0.1, 0.2], rtol=0.03)
