"""Readers of tables. All of them use pyarrow, so each is imported only when it is needed."""
