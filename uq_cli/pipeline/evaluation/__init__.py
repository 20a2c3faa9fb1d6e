"""The steps of `eval` and `compare`: from the names of sets and runs to the saved report."""
