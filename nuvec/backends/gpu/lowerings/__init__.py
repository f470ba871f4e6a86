"""The candidates that all GPUs share. Each module has those of one family, as `CANDIDATES`."""
