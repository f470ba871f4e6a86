"""The graph: dtypes, devices, layouts, storage, primitives and nodes."""
