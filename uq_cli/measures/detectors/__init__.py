"""Detectors: measures that compare a row with a reference set, on which they were fitted."""

from uq_cli.measures.detectors import last_layer, mahalanobis, neighbours, templates

DETECTORS = {
    detector.name: detector
    for module in (mahalanobis, neighbours, last_layer, templates)
    for detector in module.DETECTORS
}
