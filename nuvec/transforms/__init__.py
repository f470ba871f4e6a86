"""Functions that take a function of arrays and give another."""
