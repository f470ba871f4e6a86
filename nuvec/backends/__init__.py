"""The devices: the CPU, and one GPU back end over the drivers of CUDA and Metal."""
