"""The page and the saved figures, painted in full."""

import base64
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
from PIL import Image
from selenium import webdriver

import uq_cli

NAMES = ["<script>", "=1+1", "a_b&c|d", "[red]", "_$x^$\x1b"]
SHOWN = [*NAMES[:-1], r"_$x^$\x1b"]
SET = '"><img src=x>'
FLAGS = """--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
--disable-component-update --disable-sync --disable-dev-shm-usage"""


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    """With hostile names for its sets, classes, samples and scores."""
    rng, path = np.random.default_rng(0), tmp_path_factory.mktemp("page") / "report.html"
    id = {"evidence": rng.gamma(1, 9, (40, 5)), "labels": np.arange(40) % 5, "set": NAMES[0]}
    id |= {"class_names": NAMES, "ids": [f"</table>{n}" for n in range(40)]}
    ood = {"evidence": rng.gamma(1, 5, (30, 5))}
    for shift, name in enumerate(NAMES):
        id[f"scores/{name}"] = rng.normal(size=40)
        ood[f"scores/{name}"] = rng.normal(shift - 2, 1, 30)
    del ood[f"scores/{NAMES[2]}"]
    options = {"measure": NAMES, "require": f"{SET}/[red]/auroc>=1", "sample": 3}
    with matplotlib.rc_context({"text.usetex": True}):  # A user's own settings must not count.
        return path, uq_cli.evaluate(id, {SET: ood}, out=path, **options)


@pytest.fixture(scope="module")
def browser():
    chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not chromium or not driver:
        pytest.skip("chromium and chromedriver are not both on the path")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0  # Then it will not start sandboxed.
    for flag in [*FLAGS.split(), "--host-resolver-rules=MAP * ~NOTFOUND"]:
        options.add_argument(flag)
    if is_root:
        options.add_argument("--no-sandbox")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    # Given the driver's path, selenium looks for none to download.
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as session:
        yield session


@pytest.mark.slow
def test_the_page_sorts_and_needs_nothing_else(browser, page):
    path, report = page
    browser.get("about:blank")
    browser.get_log("performance")
    browser.get(path.as_uri())

    def all_of(selector, value="e.textContent.trim()"):
        script = f"return [...document.querySelectorAll(arguments[0])].map(e => {value})"
        return browser.execute_script(script, selector)

    def click(column):
        browser.find_elements("css selector", ".sortable thead button")[column].click()
        return all_of(".sortable tbody th")

    ranked = [SHOWN[n] for n in (4, 3, 1, 0, 2)]  # By their shifts, and then the null.
    assert all_of(".sortable tbody th") == ranked
    assert click(1) == ranked
    assert click(1) == [*ranked[3::-1], ranked[4]]
    aurc = [report.value(name, "aurc") for name in NAMES]
    assert click(4) == [SHOWN[n] for n in np.argsort(aurc)]
    assert click(0) == click(0)[::-1]
    assert all_of("[aria-sort]") == ["measure"]

    assert all_of("h1")[0].startswith(f"{SHOWN[4]} is best at detecting {SET}, with an AUROC of")
    assert all_of(".failed code") == [f"{SET}/[red]/auroc>=1"]
    assert all(name.startswith("</table>") for name in all_of(".mistakes tbody th"))
    assert set(all_of(".mistakes td:nth-child(-n+3)")) == set(SHOWN)
    assert len(all_of("script")) == 1
    assert all_of("img", "e.naturalWidth > 0") == [True] * 8

    phone = {"width": 360, "height": 700, "deviceScaleFactor": 2, "mobile": True}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
    assert all_of("html", "e.scrollWidth") == [360]

    assert browser.get_log("browser") == []
    events = [json.loads(entry["message"])["message"] for entry in browser.get_log("performance")]
    urls = [e["params"]["request"]["url"] for e in events if e["method"].endswith("WillBeSent")]
    assert [url for url in urls if not url.startswith("data:")] == [path.as_uri()]


def test_names_stay_text_in_the_figures(page):
    html, found = page[0].read_text("utf-8"), set()
    for image in html.split("svg+xml;base64,")[1:]:
        svg = ElementTree.fromstring(base64.b64decode(image.partition('"')[0]))
        found |= {text.text.strip() for text in svg.iter("{http://www.w3.org/2000/svg}text")}
    assert {f"{NAMES[0]} and {SET}", NAMES[0], SET, SHOWN[4]} <= found
    assert len(found & set(SHOWN)) >= 3  # The simplex's corners.
    assert any(text.startswith(f"{SHOWN[4]} (AUROC") for text in found)
    assert (html.count("<script>"), "<img src=x>" in html, "\x1b" in html) == (1, False, False)


@pytest.mark.slow
def test_plots_are_saved_in_each_format(uq, save, rng):
    save("id.npz", logits=rng.normal(size=(9, 3)))
    save("ood.npz", logits=rng.normal(size=(9, 3)), set="猫")
    options = ["--measure", "msp", "--plots", "a/b", "--plot-format", "PNG,svg,pdf", "-q"]
    run = uq("eval", "--id", "id", "--ood", "ood", *options)
    assert run.stderr.count("\n") == run.stderr.count("lacks some letters") == 1
    names = [
        f"{name}-猫.{format}" for name in ("roc", "scores") for format in ("pdf", "png", "svg")
    ]
    assert sorted(os.listdir("a/b")) == names
    with Image.open("a/b/roc-猫.png") as image:
        assert (image.format, image.size) == ("PNG", (880, 680))
    assert Path("a/b/roc-猫.pdf").read_bytes().startswith(b"%PDF")
    assert "Detecting 猫" in ElementTree.parse("a/b/roc-猫.svg").getroot().itertext()


@pytest.mark.slow
def test_a_million_samples_make_a_small_page(rng):
    id, ood = rng.standard_normal((2, 2, 500_000, 2), dtype=np.float32)
    uq_cli.evaluate(3 * id, ood, labels=rng.integers(2, size=500_000), measure="msp", out="r.html")
    page = Path("r.html").read_bytes()
    assert page.count(b"<img") == 8
    assert len(page) < 500_000


@pytest.mark.slow
def test_a_plain_report_loads_nothing_that_draws(checkout):
    command = "-X importtime -m uq_cli eval --id cifar10 --ood svhn --require auroc>=0.9"
    run = subprocess.run([sys.executable, *command.split()], capture_output=True, check=True)
    loaded = {line.rpartition(b"|")[2].strip().decode() for line in run.stderr.splitlines()}
    assert loaded & {"numpy", "matplotlib", "jinja2", "scipy", "sklearn", "torch"} == {"numpy"}
    lines = run.stdout.decode().splitlines()
    assert (len(lines) <= 36, max(map(len, lines)) <= 80) == (True, True)
    assert lines[-1] in Path("docs/metrics.md").read_text("utf-8")  # The signature.
