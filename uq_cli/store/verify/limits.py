"""The largest shapes that uq takes. They are tested before any value is read."""

from uq_cli.spec import Header, UqError

CLASSES = 10_000_000
MEMBERS = 1_000_000  # And as many groups.
SAMPLE_BYTES = 64_000_000_000  # All its members, tokens or pixels, and classes, as stored.


def check_limits(source: str, header: Header, itemsize: int) -> None:
    sample = header.members * header.rows_per_sample * header.classes * itemsize
    for found, most, what in (
        (header.classes, CLASSES, "classes"),
        (header.members, MEMBERS, "members"),
        (header.groups, MEMBERS, "groups"),
        (sample, SAMPLE_BYTES, "bytes in one sample"),
    ):
        if found > most:
            raise UqError(
                f"{source}: it has {found:,} {what}, and uq takes up to {most:,}. "
                "Check --axes, and that the file is not damaged."
            )
