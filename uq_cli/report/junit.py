"""Gates as JUnit XML, which CI servers show as test results."""

from xml.etree import ElementTree

from uq_cli.report.tables import Summary
from uq_cli.text import printable


def to_junit(name: str, summary: Summary) -> str:
    failures = sum(not verdict.passed for verdict in summary.gates)
    counts = {"name": name, "tests": str(len(summary.gates)), "failures": str(failures)}
    root = ElementTree.Element("testsuites", counts)
    suite = ElementTree.SubElement(root, "testsuite", counts, errors="0", skipped="0")
    properties = ElementTree.SubElement(suite, "properties")
    # XML 1.0 cannot hold control characters at all, even escaped.
    for signature in map(printable, summary.signatures):
        ElementTree.SubElement(properties, "property", name="signature", value=signature)
    for verdict in summary.gates:
        title, message = printable(f"{verdict.subject}: {verdict.gate}"), printable(verdict.message)
        case = ElementTree.SubElement(suite, "testcase", classname=name, name=title)
        if not verdict.passed:
            ElementTree.SubElement(case, "failure", message=message, type="gate").text = message
        ElementTree.SubElement(case, "system-out").text = message
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, "unicode")}\n'
