"""Warnings, from a sample of rows, that outputs were saved, read or paired wrongly.

A check is a function from a `Sample` to a warning, or None. Small arrays are scored in loops, so
each starts with a test that is cheap and that sound values fail.
"""

from typing import TYPE_CHECKING

import numpy as np

from uq_cli.spec import warn
from uq_cli.store.verify import columns, kinds, labels, members, rows
from uq_cli.store.verify.sample import Sample

if TYPE_CHECKING:
    from uq_cli.store.source import Source

# A cause comes before its effects: only the first finding of each line is given.
_OF_OUTPUTS = (
    (rows.totals, columns.not_a_class, kinds.not_logits, kinds.not_evidence, kinds.softmax_twice),
    (kinds.top_classes,),
    (rows.unwritten, rows.blank),
    (members.identical, members.shuffled),
)
_OF_ANSWERS = ((rows.totals,), (labels.reversed_score,))
_OF_LABELS = (
    labels.are_predictions,
    labels.minus_one,
    labels.from_one,
    labels.in_another_order,
    labels.unrelated,
)
_GROUPS_TRIED = 16
_ROWS_PER_GROUP = 512


@np.errstate(all="ignore")
def warn_of_doubts(source: "Source") -> None:
    sample, header = Sample(source), source.header
    if not len(sample):
        return
    lines = _OF_ANSWERS if header.is_answers else _OF_OUTPUTS
    for checks in (*lines, (rows.repeated_ids,), _OF_LABELS):
        if finding := next(filter(None, (check(sample) for check in checks)), None):
            warn(finding)
    # Groups share their labels, and so must share their row order.
    if not finding and header.groups > 1 and source.labels and not sample.labels_are_trusted:
        for group in range(1, min(header.groups, _GROUPS_TRIED)):
            other = Sample(source, group, _ROWS_PER_GROUP)
            other.name += f" (group {group})"
            if finding := labels.unrelated(other):
                return warn(finding)
