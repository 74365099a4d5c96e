"""`python -m trackpolicy.preprocess`, alone or under torchrun."""

import sys

from trackpolicy.cli.preprocess import main

if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
