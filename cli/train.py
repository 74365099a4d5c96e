"""`trackpolicy train` is `python train.py`."""

from trackpolicy.train import main

__all__ = ["main"]
