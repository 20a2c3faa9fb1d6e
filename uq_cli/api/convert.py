"""Any outputs that uq reads, as one standard file."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from uq_cli.options import CONVERTING, Options, PathLike, takes
from uq_cli.pipeline.inputs import Inputs, Outputs
from uq_cli.pipeline.posterior import with_reference
from uq_cli.spec import UqError
from uq_cli.store.source.source import Block
from uq_cli.store.write.atomic import check_output
from uq_cli.store.write.earlier import check_replaceable
from uq_cli.store.write.outputs import write_source


@takes(CONVERTING)
def convert(source: Outputs, out: PathLike, *, options: Options) -> Path:
    """Check `source` and write it as one HDF5 file that needs no options, as `uq convert` does.

    `source` and the keywords are as for `inspect`. The file gives the same scores as its source.
    With `posterior`, it holds the ensemble that was drawn.

        >>> uq_cli.convert("member_*.npy", "test.h5", labels="targets.npy")
    """
    path, monitor = Path(out), options.monitor
    if options.measure.reference is not None and not options.posterior.posterior:
        raise UqError("--reference is only for --posterior here. Add that, or leave it out.")
    with ExitStack() as resources:
        inputs = Inputs([source], options, resources)
        check_output(path, (".h5", ".hdf5"), inputs.paths)
        check_replaceable(path, "converted outputs", options.overwrite)
        opened = inputs.open(source, inputs.reading(), votes=True)
        (opened,), reference = with_reference([opened], options, resources)
        if reference:
            check_output(path, (".h5", ".hdf5"), reference.paths)
        header = opened.header
        monitor.note(f"{opened.name}: {header}")

        def blocks() -> Iterator[Block]:
            for block in opened.checked_blocks():
                yield block
                done = block.group * header.samples + block.samples.stop
                monitor.progress(opened.name, done, header.groups * header.samples)

        write_source(path, opened, blocks())
    advice = ". Give --ood-where is_ood=1 for its OOD rows" if options.read.ood_where else ""
    monitor.note(f"wrote {path}{advice}")
    return path
