"""Opens the files of one set, assigns each its layout, joins them and verifies the result."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import TypeAlias

from uq_cli.spec import ANSWERS, UqError
from uq_cli.store.formats.container import Container, EmptyError
from uq_cli.store.formats.opening import Opener
from uq_cli.store.layout.assign import assign
from uq_cli.store.layout.contents import Contents
from uq_cli.store.layout.label_files import LabelFile, find_label_files
from uq_cli.store.layout.labels import has_several_ones
from uq_cli.store.layout.record import Layout
from uq_cli.store.output_part import OutputPart
from uq_cli.store.part import AnswerPart, Part
from uq_cli.store.reading import Reading
from uq_cli.store.source import Reopen, Source
from uq_cli.store.verify.doubts import warn_of_doubts
from uq_cli.text import count

# A file, or arrays in memory, and the key that the user gave for it.
Input: TypeAlias = tuple[Path | Container, str | None]


def open_source(
    inputs: Sequence[Input], reading: Reading, opener: Opener, reopen: Reopen | None = None
) -> Source:
    """Open and check one set."""
    assembly = _Assembly(reading, opener)
    layouts = assembly.layouts(inputs)
    labels = assembly.label_files(layouts)
    source = Source(assembly.parts(layouts, labels), labels, assembly.reading, reopen)
    if assembly.empty:
        source.notes.append(f"skipped {count(len(assembly.empty), 'empty shard')}")
    if not reading.checked:
        warn_of_doubts(source)
    return source


def reopener(files: Sequence[tuple[Path, str | None]], reading: Reading) -> Reopen:
    """A function that opens the same set in another process, whatever its current folder."""
    labels = tuple(f.absolute() if isinstance(f, Path) else f for f in reading.label_files)
    reading = replace(reading, label_files=labels, checked=True)
    return partial(_reopen, [(path.absolute(), key) for path, key in files], reading)


def _reopen(inputs: Sequence[Input], reading: Reading, resources: ExitStack) -> Source:
    return open_source(inputs, reading, Opener(resources))


class _Assembly:
    """Shards are closed at once, since they may outnumber file handles.

    `reading` gains what the first file shows, so that the others are read in the same way.
    """

    def __init__(self, reading: Reading, opener: Opener) -> None:
        self.reading, self._is_sharded = reading, reading.options.join == "samples"
        self.empty: list[EmptyError] = []
        options = reading.options
        # A log of replies has classes only if it is told their names.
        if reading.expected.classes and not options.class_names:
            options = replace(options, class_names=reading.expected.classes)
        verify = not reading.checked
        opened = partial(opener.open, scratch=reading.scratch, verify=verify, options=options)
        self._contents = cache(lambda file: Contents(opened(file)))

    @contextmanager
    def _skipping_empty(self) -> Iterator[None]:
        try:
            yield
        except EmptyError as error:
            if not self._is_sharded:
                raise
            self.empty.append(error)

    def _expect(self, kind: str | None = None, classes: Sequence[str] | None = None) -> None:
        old = self.reading.expected
        new = replace(
            old, kind=old.kind or kind, classes=old.classes or tuple(classes or ()) or None
        )
        if new != old:
            self.reading = replace(self.reading, expected=new)

    def layouts(self, inputs: Sequence[Input]) -> list[Layout]:
        layouts: list[Layout] = []
        for file, key in inputs:
            with self._skipping_empty():
                contents: Contents = self._contents(file)
                found = assign(contents, key, self.reading)
                if self._is_sharded:
                    contents.container.close()
                for layout in found:
                    with self._skipping_empty():
                        if self._is_sharded and not layout.array.stored.size:
                            raise EmptyError(f"{layout.array} has no samples. Export it again.")
                        layouts.append(layout)
                        self._expect(kind=ANSWERS if layout.is_answers else "logits")
        if not layouts:
            raise self.empty[0]
        # Add the key to a name that would otherwise come twice.
        keys = Counter(name for name, _ in {(e.array.name, e.array.key) for e in layouts})
        return [
            replace(e, array=replace(e.array, name=f"{e.array.name}:{e.array.key}"))
            if keys[e.array.name] > 1
            else e
            for e in layouts
        ]

    def label_files(self, layouts: Sequence[Layout]) -> list[LabelFile]:
        found: list[LabelFile] = []
        ids, outputs = layouts[0].roles.get("ids"), [layout.array for layout in layouts]
        for file in self.reading.label_files:
            try:
                contents = self._contents(file)
            except EmptyError:
                if not self.empty:
                    raise
                continue
            key = self.reading.options.ids or (ids.key if ids else None)
            found += find_label_files(contents, outputs, key, self.reading)
            contents.container.close()
        if self.empty:
            found = [each for each in found if each.labels.stored.size] or found
        if found[1:] and not self._is_sharded and not all(each.ids for each in found):
            what = "arrays" if found[0].contents is found[1].contents else "files"
            raise UqError(
                f"{found[1].contents.name}: --labels matches several {what}. Give it one."
            )
        return found

    def parts(self, layouts: Sequence[Layout], labels: Sequence[LabelFile]) -> list[Part]:
        sharded, parts = self._is_sharded, list[Part]()
        self._find_multilabel(layouts, labels)
        if layouts[1:] and not sharded:
            self.reading = replace(self.reading, read_ahead=self.reading.read_ahead // len(layouts))
        hint = None
        if len(labels) == (len(layouts) if sharded else 1):
            # Labels that are joined on ids may be fewer than the samples.
            hint = None if labels[0].ids and "ids" in layouts[0].roles else labels[0].labels
        for number, layout in enumerate(layouts):
            if layout.is_answers:
                parts.append(AnswerPart(layout, self.reading))
            else:
                axes = parts[0].axes if sharded and parts else ""
                parts.append(OutputPart(layout, self.reading, hint, axes))
                self._expect(classes=parts[-1].classes.names)
            if sharded:
                parts[-1].release()
                if [e.contents for e in layouts[number + 1 : number + 2]] != [layout.contents]:
                    layout.contents.container.close()
        return parts

    def _find_multilabel(self, layouts: Sequence[Layout], files: Sequence[LabelFile]) -> None:
        reading = self.reading
        if reading.multilabel or reading.id_header or layouts[0].is_answers:
            return
        pairs = [(e.roles["labels"], e.array) for e in layouts if "labels" in e.roles]
        for labels, outputs in pairs or [(file.labels, layouts[0].array) for file in files]:
            if has_several_ones(labels, outputs, reading):
                self.reading = replace(reading, multilabel=True)
                return
            if self._is_sharded and len(labels.stored.shape) == 2:
                labels.container.close()
