"""A compiled CPU kernel that speeds up the formulas in `measures`."""
