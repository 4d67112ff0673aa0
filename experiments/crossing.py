"""The same as `jaxskills crossing`."""

import sys

from jaxskills.cli import main

if __name__ == "__main__":
    sys.exit(main(["crossing", *sys.argv[1:]]))
