"""`python -m minitri` is the `minitri` command."""

import sys

from minitri.cli import main

if __name__ == "__main__":
    sys.exit(main())
