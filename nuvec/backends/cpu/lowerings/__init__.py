"""The CPU's candidates. Each module has those of one family, as `CANDIDATES`."""
