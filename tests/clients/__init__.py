from pathlib import Path

RECORDED = Path(__file__).with_name("mlx_lm.npz")
