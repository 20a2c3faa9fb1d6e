"""Excel workbooks, as outputs and as labels."""

import zipfile
from pathlib import Path

import pytest

import uq_cli
from tests.store.cases import ANIMALS, assert_gives, evaluate, model, right_for
from uq_cli import UqError

SCHEMAS = "http://schemas.openxmlformats.org"
MAIN = f'xmlns="{SCHEMAS}/spreadsheetml/2006/main"'
LINKS = f"{SCHEMAS}/officeDocument/2006/relationships"


def cell(place, value):
    if value == "#N/A":
        return f'<c r="{place}" t="e"><v>#N/A</v></c>'
    if isinstance(value, str):
        return f'<c r="{place}" t="inlineStr"><is><t xml:space="preserve">{value}</t></is></c>'
    return f'<c r="{place}"><v>{value!r}</v></c>'


def workbook(name, **sheets):
    """The least that makes an .xlsx file. Each sheet is a list of rows."""
    with zipfile.ZipFile(name, "w") as archive:
        titles = links = ""
        for n, (title, rows) in enumerate(sheets.items(), 1):
            titles += f'<sheet name="{title}" sheetId="{n}" r:id="r{n}"/>'
            links += (
                f'<Relationship Id="r{n}" Type="{LINKS}/worksheet" Target="worksheets/{n}.xml"/>'
            )
            data = ""
            for line, row in enumerate(rows, 1):
                cells = (cell(f"{'ABCDEF'[k]}{line}", value) for k, value in enumerate(row))
                data += f'<row r="{line}">{"".join(cells)}</row>'
            sheet = f"<worksheet {MAIN}><sheetData>{data}</sheetData></worksheet>"
            archive.writestr(f"xl/worksheets/{n}.xml", sheet)
        book = f'<workbook {MAIN} xmlns:r="{LINKS}"><sheets>{titles}</sheets></workbook>'
        archive.writestr("xl/workbook.xml", book)
        archive.writestr("xl/_rels/workbook.xml.rels", f"<Relationships>{links}</Relationships>")
        package = f'<Relationship Id="r" Type="{LINKS}/officeDocument" Target="xl/workbook.xml"/>'
        archive.writestr("_rels/.rels", f"<Relationships>{package}</Relationships>")
    return name


def rows_of(logits, labels):
    rows = ([*row, str(ANIMALS[label])] for row, label in zip(logits.tolist(), labels, strict=True))
    return [[*(f"logit_{name}" for name in ANIMALS), "label"], *rows]


def test_outputs_keep_every_digit(rng):
    logits, labels = model(rng)
    workbook("t.xlsx", results=[["Results of the test"], [], *rows_of(logits, labels)])
    assert_gives(right_for(logits, labels), evaluate("t"), tolerance=1e-13)


def test_labels_are_joined_by_file_name(rng):
    logits, labels = model(rng)
    outputs = [[f"{n}.jpg", *row[:3]] for n, row in enumerate(rows_of(logits, labels)[1:])]
    truth = [[f"test/a, b\\{n}.jpg", f" {ANIMALS[labels[n]]} "] for n in rng.permutation(300)]
    workbook("t.xlsx", a=[["image_path", *ANIMALS.tolist()], *outputs])
    workbook("y.xlsx", a=[["Image_Path", "class_label"], *truth])
    assert_gives(right_for(logits, labels), evaluate("t.xlsx", labels="y.xlsx"))


def test_one_of_several_sheets_is_named(rng):
    test, val = model(rng), model(rng, 200)
    workbook("t.xlsx", val=rows_of(*val), test=rows_of(*test))
    with pytest.raises(UqError, match=r"sheets 'val', 'test'.*'t.xlsx/test'"):
        evaluate("t.xlsx")
    assert_gives(right_for(*test), evaluate("t.xlsx/test"))
    with pytest.raises(UqError, match="no such sheet"):
        evaluate("t.xlsx/train")


def test_a_sheet_of_notes_is_left_out(rng):
    workbook("t.xlsx", test=rows_of(*(test := model(rng))), notes=[["author"], ["me"]], empty=[])
    assert_gives(right_for(*test), evaluate("t.xlsx"))


def test_a_failed_formula_is_no_masked_class():
    workbook("t.xlsx", a=[["logit_0", "logit_1"], [-0.5, 1.5], [0.5, "#N/A"], [0.5, 2.5]])
    with pytest.raises(UqError, match="line 3 has '#ERROR' in column 'logit_1'"):
        uq_cli.score("t.xlsx")


def test_codes_stay_text():
    workbook("t.xlsx", a=[["id", "prob"], ["007", 0.25], [8, 1e-12]])
    scores = uq_cli.score("t.xlsx", kind="probs", measure="msp")
    assert scores["id"].tolist() == ["007", "8"]
    assert scores["msp"] == pytest.approx([0.25, 1e-12], rel=1e-3, abs=0)


def test_a_damaged_workbook_is_refused():
    Path("t.xls").write_bytes(b"\xd0\xcf\x11\xe0" + bytes(600))
    with pytest.raises(UqError, match=r"t\.xls: cannot be read"):
        uq_cli.score("t.xls")
