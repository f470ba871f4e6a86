"""The benchmark: `python -m nuvec.bench --help`. Its modules are not part of the public API."""
