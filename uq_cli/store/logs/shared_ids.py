"""Records with the same id are replies to one request, or else share it by chance."""

from collections.abc import Iterator

import numpy as np

from uq_cli.backend import HostArray
from uq_cli.spec import refuse
from uq_cli.store.files.file import pieces
from uq_cli.store.files.scratch import Appended
from uq_cli.store.logs.log import Log
from uq_cli.text import count

_AT_ONCE = 1 << 14


def group_by_id(
    log: Log, ids: Appended, served: HostArray, with_answer: HostArray, *, keep_apart: bool
) -> HostArray:
    """Give the log one id per row, and return each record's row.

    `served` lists the records that are not errors, and `with_answer` those that did not fail. With
    `keep_apart`, only retries are merged.
    """
    hashes = [np.fromiter(map(hash, map(str, p.tolist())), np.int64) for p in pieces(ids)]
    _, first, groups = np.unique(np.concatenate(hashes), return_index=True, return_inverse=True)
    log.arrays["ids"], records = ids, np.arange(len(ids))
    if len(first) == len(ids):
        return records
    # Retries make the first count uneven, and errors that were not retried the second.
    sent, answered = np.bincount(groups), np.bincount(groups[served], minlength=1)
    is_even = len(set(sent.tolist())) == 1 or len(set(answered.tolist()) - {0}) == 1
    example = log.row_name(int(first[np.flatnonzero(answered == answered.max())].min()))
    finding = f"{log.name}: the id of {example} is that of {answered.max():,} records"
    if keep_apart and answered.max() > 1:
        _keep_apart(log, ids, sent[groups] > 1, finding, is_even)
        return records
    if not is_even:
        refuse(
            "uneven-replies",
            f"{finding}, and others have fewer, so they may not be replies to one request. "
            "Give each request its own custom_id, and leave out --ids.",
        )
    log.is_row = first[groups] == records
    judged = with_answer[np.unique(groups[with_answer], return_index=True)[1]]
    log.retries = {n: int(first[groups[n]]) for n in judged[~log.is_row[judged]].tolist()}
    pairs = zip(pieces(ids, _AT_ONCE), pieces(log.is_row, _AT_ONCE), strict=True)
    log.arrays["ids"] = Appended(log.scratch, (piece[is_row] for piece, is_row in pairs))
    log.note(
        "records that share an id are replies to one request, so "
        f"{len(ids):,} records are {count(len(first), 'request')}."
    )
    return np.searchsorted(np.sort(first), first)[groups]


def _keep_apart(log: Log, ids: Appended, is_shared: HostArray, finding: str, is_even: bool) -> None:
    """Ids can be shared by chance: Ollama draws them from 999."""
    note = "some records share an id, and each is a row of its own."
    merging = " If they are replies to one request, name the id's field, as in --ids custom_id."
    log.file.join_fault = (
        f"{finding}, so labels cannot be joined on ids. Give each request its own custom_id, "
        "or give --labels a file with no ids and one label per record, in the log's order."
    )
    if is_even:
        note, log.file.join_fault = note + merging, log.file.join_fault + merging
    else:  # Elsewhere, rows with one id are taken to belong together.
        note += " Their ids end in the record's number."
        log.arrays["ids"] = Appended(log.scratch, _numbered(ids, is_shared))
    log.note(note)


def _numbered(ids: Appended, is_shared: HostArray) -> Iterator[HostArray]:
    for start in range(0, len(ids), _AT_ONCE):
        rows = enumerate(ids[start : start + _AT_ONCE].tolist(), start)
        yield np.array([f"{name}#{row + 1}" if is_shared[row] else str(name) for row, name in rows])
