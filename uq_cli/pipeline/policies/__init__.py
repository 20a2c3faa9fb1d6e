"""The steps of `calibrate` and `apply`: fitting a policy, and following it on new outputs."""
