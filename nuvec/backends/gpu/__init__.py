"""The GPU back end: one planner and one set of kernels over a narrow driver interface."""
