"""How much memory a run may use."""

from uq_cli.options import DEFAULT_MEMORY

DEFAULT = DEFAULT_MEMORY
# The budget is divided by these, for the samples read ahead and for what was unpacked.
BAND_SHARE = 10
SCRATCH_SHARE = 16
