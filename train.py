"""Prepare what the store lacks, train, export and evaluate: `python train.py task=demo`."""

import sys

from trackpolicy.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
