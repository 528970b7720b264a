"""`python -m novadist`."""

import sys

from novadist.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
