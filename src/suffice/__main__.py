"""Runs the command line as `python -m suffice`."""

import sys

from suffice.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
