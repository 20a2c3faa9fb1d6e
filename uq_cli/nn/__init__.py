"""Differentiable parts for your own training loop: any measure, a head, and evidential losses."""

from uq_cli.nn.cosine_head import CosineHead
from uq_cli.nn.losses import (
    dirichlet_kl,
    edl_loss,
    expected_squared_error,
    f_edl_loss,
    i_edl_loss,
    natpn_loss,
    r_edl_loss,
    re_edl_loss,
    vi_edl_loss,
)
from uq_cli.nn.scores import measure

__all__ = [
    "CosineHead",
    "dirichlet_kl",
    "edl_loss",
    "expected_squared_error",
    "f_edl_loss",
    "i_edl_loss",
    "measure",
    "natpn_loss",
    "r_edl_loss",
    "re_edl_loss",
    "vi_edl_loss",
]
