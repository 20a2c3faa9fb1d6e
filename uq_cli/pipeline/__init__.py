"""The steps of each workflow, and those that they share.

`evaluation/` serves `eval` and `compare`, `policies/` `calibrate` and `apply`, `score_rows.py`
`score`, `monitoring.py` `monitor`, and `training.py` `train` and `predict`. The rest is shared.
"""
