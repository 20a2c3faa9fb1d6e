"""The named data sets, as small archives in the official layouts, served on loopback."""

import dataclasses
import gzip
import hashlib
import http.server
import io
import shlex
import shutil
import struct
import tarfile
import threading
import zipfile
from pathlib import Path

import numpy as np
import pytest
import scipy.io
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from uq_cli import UqError
from uq_cli.spec import Doubts, collecting
from uq_cli.train.data import catalogue
from uq_cli.train.data.download import cache_folder
from uq_cli.train.data.names import parse_sets
from uq_cli.train.data.remotes import REMOTES
from uq_cli.train.settings import DataChoice

IMAGES = np.random.default_rng(0).integers(256, size=(10, 32, 32, 3), dtype=np.uint8)
PLANES = IMAGES.transpose(0, 3, 1, 2)
LABELS = np.arange(10, dtype=np.uint8)[::-1]


@pytest.fixture
def serve(monkeypatch):
    """Publish a data set's files, in the order of its remotes, under official checksums."""
    folder, requests = Path("served").resolve(), []
    folder.mkdir()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            """With a file `drop`, the next reply stops halfway. With `no-ranges`, all are whole."""
            path = folder / self.path.lstrip("/")
            if not path.is_file():
                self.send_error(404)
                return
            content, start = path.read_bytes(), 0
            if "Range" in self.headers and not (folder / "no-ranges").exists():
                start = int(self.headers["Range"].removeprefix("bytes=").rstrip("-"))
                self.path += f" from {start}"
            if start >= len(content):
                self.send_error(416)
                return
            self.send_response(206 if start else 200)
            self.send_header("Content-Length", str(len(content) - start))
            self.end_headers()
            end = len(content) // 2 if (folder / "drop").exists() else None
            (folder / "drop").unlink(missing_ok=True)
            self.wfile.write(content[start:end])

        def log_request(self, *_):
            requests.append(self.path)

        def log_message(self, *_):
            pass

    server = http.server.HTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setenv("UQ_MIRROR", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setenv("no_proxy", "*")

    def publish(name, *contents):
        remotes = []
        for remote, content in zip(REMOTES[name], contents, strict=True):
            (folder / name).mkdir(exist_ok=True)
            (folder / name / remote.name).write_bytes(content)
            remotes.append(dataclasses.replace(remote, md5=hashlib.md5(content).hexdigest()))
        monkeypatch.setitem(REMOTES, name, remotes)
        return requests

    yield publish
    server.shutdown()
    server.server_close()


def written(write, *arguments, **options):
    buffer = io.BytesIO()
    write(buffer, *arguments, **options)
    return buffer.getvalue()


def tar(files, mode="w:gz"):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=mode) as archive:
        for name, content in files.items():
            info = tarfile.TarInfo(name)
            if isinstance(content, str):
                info.type, info.linkname, content = tarfile.SYMTYPE, content, b""
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
    return buffer.getvalue()


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def jpeg(shade, size=(64, 64), mode="RGB"):
    return written(Image.new("L", size, shade).convert(mode).save, "JPEG")


def records(*labels):
    return np.column_stack([*labels, PLANES.reshape(10, -1)]).astype(np.uint8).tobytes()


def cifar10_files():
    files = {f"data_batch_{i}.bin": records(LABELS) for i in range(1, 6)}
    files |= {
        "test_batch.bin": records(LABELS),
        "batches.meta.txt": "\n".join("abcdefghij\n").encode(),
    }
    return {f"cifar-10-batches-bin/{name}": content for name, content in files.items()}


def split(loader, text, which="test", size=None):
    samples = loader.splits(parse_sets(text, None, None)[0], size)[which]()
    return samples.read(np.arange(samples.count)), samples


def assert_split(loader, text, which, images, labels):
    found, samples = split(loader, text, which)
    assert_array_equal(found, images)
    assert_array_equal(samples.labels, labels)


def test_cifar10_is_downloaded_once(serve, loader):
    requests = serve("cifar10", tar(cifar10_files()))
    assert_split(loader, "CIFAR-10", "test", PLANES, LABELS)
    assert_split(loader, "cifar10-n", "train", np.tile(PLANES, (5, 1, 1, 1)), np.tile(LABELS, 5))
    assert requests == ["/cifar10/cifar-10-binary.tar.gz"]


def test_cifar100_takes_the_fine_label(serve, loader):
    names = "\n".join(f"c{i}" for i in range(100)).encode()
    files = {"test.bin": records(LABELS, LABELS + 90), "fine_label_names.txt": names}
    serve("cifar100", tar({f"cifar-100-binary/{name}": content for name, content in files.items()}))
    assert_split(loader, "cifar100", "test", PLANES, LABELS + 90)


def test_svhn_has_samples_last_and_10_for_0(serve, loader):
    def mat(rows):
        labels = np.where(LABELS == 0, 10, LABELS)[rows, None]
        return written(scipy.io.savemat, {"X": IMAGES[rows].transpose(1, 2, 3, 0), "y": labels})

    requests = serve("svhn", mat(slice(5)), mat(slice(5, 10)))
    assert_split(loader, "svhn", "test", PLANES[5:], LABELS[5:])
    assert requests == ["/svhn/test_32x32.mat"]


def test_cifar10_c_by_severity_and_corruption(serve, loader):
    benchmark = (
        "brightness contrast defocus_blur elastic_transform fog frost gaussian_noise glass_blur "
        "impulse_noise jpeg_compression motion_blur pixelate shot_noise snow zoom_blur"
    )
    files = dict.fromkeys(benchmark.split(), IMAGES) | {"labels": LABELS, "spatter": 255 - IMAGES}
    serve(
        "cifar10-c",
        tar({f"CIFAR-10-C/{k}.npy": written(np.save, v) for k, v in files.items()}, "w"),
    )
    assert_split(loader, "cifar10-c:fog:2", "test", PLANES[2:4], LABELS[2:4])
    assert_split(loader, "cifar10-c:5", "test", [*PLANES[8:]] * 15, [1, 0] * 15)
    next(cache_folder().rglob("snow.npy")).unlink()
    with pytest.raises(UqError, match=r"lacks 'snow\.npy'"):
        split(loader, "cifar10-c:5")
    assert_split(loader, "cifar10-c:spatter:5", "test", 255 - PLANES[8:], [1, 0])
    assert [name.stem for name in parse_sets("cifar10-c:fog", None, None)][::4] == [
        "cifar10-c_fog1",
        "cifar10-c_fog5",
    ]


def idx_files(images, labels):
    def idx(values):
        header = struct.pack(f">HBB{values.ndim}I", 0, 8, values.ndim, *values.shape)
        return gzip.compress(header + values.tobytes())

    return idx(images[:6]), idx(labels[:6]), idx(images[6:]), idx(labels[6:])


GREY = IMAGES[:, :28, :28, 0]
IDX_SETS = {"mnist": (GREY, LABELS), "fashion-mnist": (255 - GREY, 9 - LABELS)}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("loose", [None, *IDX_SETS])
def test_mnist_and_fashion_mnist_are_kept_apart(serve, loader, loose):
    for name, arrays in IDX_SETS.items():
        requests = serve(name, *idx_files(*arrays))
    if loose:
        shutil.copytree(Path("served", loose), "data", dirs_exist_ok=True)
    for name, (images, labels) in IDX_SETS.items():
        assert_split(loader, name, "train", images[:6, None], labels[:6])
        assert_split(loader, name, "test", images[6:, None], labels[6:])
    assert {path.split("/")[1] for path in requests} == IDX_SETS.keys() - {loose}


@pytest.mark.parametrize("name", ["bloodmnist", "pathmnist", "tissuemnist", "organamnist"])
def test_medmnist(serve, loader, name):
    is_colour = name in ("bloodmnist", "pathmnist")
    images = IMAGES[:, :28, :28] if is_colour else IMAGES[:, :28, :28, 0]
    splits = ("train", "val", "test")
    arrays = {f"{s}_images": images for s in splits} | {
        f"{s}_labels": LABELS[:, None] for s in splits
    }
    serve(name, written(np.savez_compressed, **arrays))
    assert_split(loader, name, "val", PLANES[:, : 3 if is_colour else 1, :28, :28], LABELS)


def test_tinyimagenet(serve, loader):
    files = {
        "wnids.txt": b"n9\nn1\n",
        "train/n1/images/a.JPEG": jpeg(10, mode="L"),
        "train/n1/n1_boxes.txt": b"",
        "train/n9/images/b.JPEG": jpeg(90),
        "val/images/v.JPEG": jpeg(50),
        "val/val_annotations.txt": b"v.JPEG\tn1\t0\t0\t9\t9\n",
    }
    serve("tinyimagenet", zipped({f"tiny-imagenet-200/{k}": v for k, v in files.items()}))
    for which, shades, labels in (("train", [90, 10], [0, 1]), ("test", [50], [1])):
        images, samples = split(loader, "tinyimagenet", which)
        assert (images.shape[1:], samples.labels.tolist()) == ((3, 64, 64), labels)
        assert_allclose(images.mean((1, 2, 3)), shades, atol=1)


@pytest.mark.parametrize("name", ["imagenet-a", "imagenet-r", "imagenet-o"])
def test_imagenet_variants(serve, loader, name):
    files = {
        "README.txt": b"hello",
        "n1/a.jpg": jpeg(10, (90, 40)),
        "n2/b.JPEG": jpeg(90, (20, 70)),
    }
    serve(name, tar({f"{name}/{k}": v for k, v in files.items()}, "w"))
    images, samples = split(loader, name, size=(32, 32))
    assert (images.shape, samples.labels) == ((2, 3, 32, 32), None)


def test_flowers_count_from_one(serve, loader):
    serve(
        "flowers102",
        tar({f"jpg/image_0000{i}.jpg": jpeg(10 * i, (80, 70)) for i in (1, 2, 3)}),
        written(scipy.io.savemat, {"labels": np.uint8([[5, 1, 102]])}),
        written(scipy.io.savemat, {"trnid": [[1]], "valid": [[1]], "tstid": [[3, 2]]}),
    )
    images, samples = split(loader, "flowers102")
    assert samples.labels.tolist() == [101, 0]
    assert_allclose(images.mean((1, 2, 3)), [30, 20], atol=1)


def test_bdd100k_is_a_manual_download(loader):
    with pytest.raises(UqError, match="manual download"):
        split(loader, "bdd100k")
    Path("data/bdd100k/images/100k/test").mkdir(parents=True)
    Path("data/bdd100k/images/100k/test/a.jpg").write_bytes(jpeg(9, (128, 72)))
    assert split(loader, "bdd100k", size=(32, 32))[0].shape == (1, 3, 32, 32)


def test_the_data_dir_comes_before_a_download(loader):
    Path("data/cifar-10-binary.tar.gz").write_bytes(tar(cifar10_files()))
    with pytest.raises(UqError, match="--allow checksum"):
        split(loader, "cifar10")
    with collecting(Doubts(allow=["checksum"])):
        assert_split(loader, "cifar10", "test", PLANES, LABELS)
    Path("data/cifar-10-binary.tar.gz").unlink()
    for name, content in cifar10_files().items():
        Path("data", name).parent.mkdir(exist_ok=True)
        Path("data", name).write_bytes(content)
    assert_split(loader, "cifar10", "test", PLANES, LABELS)


def test_a_failed_download_names_the_url_and_the_place(serve, loader):
    with pytest.raises(UqError) as caught:
        split(loader, "svhn")
    assert "http://ufldl.stanford.edu/housenumbers/test_32x32.mat" in str(caught.value)
    assert str(cache_folder() / "svhn" / "test_32x32.mat") in str(caught.value)


def test_half_a_download_is_not_kept(serve, loader):
    whole = tar(cifar10_files())
    serve("cifar10", whole)
    Path("served/cifar10/cifar-10-binary.tar.gz").write_bytes(whole[:999])
    with pytest.raises(UqError, match="corrupt or incomplete"):
        split(loader, "cifar10")
    assert {path.suffix for path in (cache_folder() / "cifar10").iterdir()} <= {".lock"}
    (cache_folder() / "cifar10/cifar-10-binary.tar.gz").write_bytes(whole[:999])
    with pytest.raises(UqError, match="Delete it"):
        split(loader, "cifar10")


WHOLE = tar(cifar10_files())
ARCHIVE = "cifar-10-binary.tar.gz"


@pytest.fixture
def any_checksum():
    with collecting(Doubts(allow=["checksum"])):
        yield


@pytest.mark.slow
def test_a_file_with_another_checksum_is_moved_away_or_allowed(serve, loader, uq):
    serve("cifar10", WHOLE)
    Path("data", ARCHIVE).write_bytes(tar(cifar10_files() | {"notes.txt": b""}))
    command = shlex.split("train edl --data cifar10 --data-dir data --model mlp --epochs 1 -q")
    assert "--allow checksum" in " ".join(uq(*command, code=2).stderr.split())
    assert not Path("runs").exists()
    uq(*command, "--allow", "checksum")
    uq("predict", "runs/1", "--data-dir", "data", "--overwrite", "--allow", "checksum")
    Path("data", ARCHIVE).unlink()
    assert_split(loader, "cifar10", "test", PLANES, LABELS)


def test_a_mirror_without_folders_works(serve, loader):
    serve("cifar10", WHOLE)
    Path("served/cifar10", ARCHIVE).rename(Path("served", ARCHIVE))
    assert_split(loader, "cifar10", "test", PLANES, LABELS)


@pytest.mark.parametrize("has_ranges", [True, False])
def test_a_broken_download_resumes(serve, loader, has_ranges):
    requests = serve("cifar10", WHOLE)
    Path("served/drop").touch()
    if not has_ranges:
        Path("served/no-ranges").touch()
    with pytest.raises(UqError, match=f"stopped after {len(WHOLE) // 2:,} of"):
        split(loader, "cifar10")
    assert_split(loader, "cifar10", "test", PLANES, LABELS)
    assert requests[-1].endswith(f"from {len(WHOLE) // 2}" if has_ranges else ARCHIVE)
    assert not list(cache_folder().rglob("*.part"))


def test_a_download_that_was_killed_at_its_end_is_used(serve, loader):
    requests = serve("cifar10", WHOLE)
    (cache_folder() / "cifar10").mkdir(parents=True)
    (cache_folder() / f"cifar10/{ARCHIVE}.0.part").write_bytes(WHOLE)
    assert_split(loader, "cifar10", "test", PLANES, LABELS)
    assert requests == [f"/cifar10/{ARCHIVE} from {len(WHOLE)}"]


@pytest.mark.usefixtures("any_checksum")
@pytest.mark.parametrize(("name", "pack"), [("cifar10", tar), ("tinyimagenet", zipped)])
def test_an_archive_past_the_limit_is_refused(monkeypatch, loader, name, pack):
    monkeypatch.setattr("uq_cli.train.data.download._MOST_UNPACKED", 10)
    Path("data", REMOTES[name][0].name).write_bytes(pack({"a": bytes(6), "b": bytes(6)}))
    with pytest.raises(UqError, match="unpacks to over"):
        split(loader, name)


@pytest.mark.usefixtures("any_checksum")
@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("cifar10", WHOLE[: len(WHOLE) // 2], "half downloaded"),
        ("cifar10", WHOLE[:-6] + b"\0" * 6, "corrupt"),
        ("cifar10", tar({"other/a": b""}), "no folder cifar-10-batches-bin"),
        ("cifar10", tar(cifar10_files() | {"../../../escaped": b""}), "leaves its folder"),
        ("cifar10", tar({"cifar-10-batches-bin": ".."}), "is a link"),
        ("tinyimagenet", zipped({"../../../escaped": b""}), "no folder"),
        ("tinyimagenet", b"<html>", "corrupt"),
        ("svhn", b"<html>", "corrupt"),
        ("mnist", gzip.compress(b"<html>"), "corrupt"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_archives(loader, name, content, message):
    for remote in REMOTES[name]:
        Path("data", remote.name).write_bytes(content)
    with pytest.raises(UqError, match=message):
        split(loader, name)
    assert not [path for path in cache_folder().parent.rglob("*") if path.is_file()]


def test_label_noise_presets(serve, loader):
    serve("cifar10", WHOLE)
    choice = DataChoice("cifar10-n", label_noise=catalogue.NAMED["cifar10-n"].label_noise)
    assert loader.training_data(choice).partners.tolist() == [0, 7, 5, 8, 4, 2, 6, 1, 3, 9]


@pytest.mark.slow
def test_training_on_a_download(serve, uq):
    serve("cifar10", WHOLE)
    line = uq(
        "train",
        "ensemble",
        "--data",
        "cifar10-n",
        "--model",
        "mlp",
        "--epochs",
        1,
        "--ood",
        "digits",
    )
    assert line.stdout == "uq eval --dir runs/1 --id cifar10-n --ood digits\n"
    assert "5 members x 10 samples" in uq(*line.stdout.split()[1:]).stderr
