"""The CUDA driver. NVIDIA's libraries are opened at run time; nothing links to them."""
