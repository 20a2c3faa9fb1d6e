"""The keywords that the workflows share. They are the command line's options."""

from collections.abc import Mapping

from uq_cli.measures.selection import Pairs
from uq_cli.pipeline.inputs import ReadOptions
from uq_cli.spec import Monitor
from uq_cli.text import Names


class Options(ReadOptions, total=False):
    rule: Names
    approx: Pairs
    measure: Names
    temperature: float
    reduce: str | None
    device: str
    threads: int | None
    fuse: bool | None
    scheduler: str | None
    monitor: Monitor


def check_keywords(given: Mapping[str, object], known: type) -> None:
    for name in given:
        if name not in known.__annotations__:
            raise TypeError(
                f"unexpected keyword '{name}'; the options are {', '.join(known.__annotations__)}"
            )
