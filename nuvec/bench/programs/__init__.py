"""Whole programs beside PyTorch: `python -m nuvec.bench programs --help`.

A program is a row of `table.py` and three functions of one name: in `inputs.py`, in `in_nuvec.py`
and in `bench/peers/torch_programs.py`.
"""
