"""`python -m novadist.train`, the same command as `novadist train`."""

import sys

from novadist.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
