"""`python -m novadist.tune`, the same command as `novadist tune`."""

import sys

from novadist.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["tune", *sys.argv[1:]]))
