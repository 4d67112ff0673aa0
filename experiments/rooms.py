"""The same as `jaxskills rooms`."""

import sys

from jaxskills.cli import main

if __name__ == "__main__":
    sys.exit(main(["rooms", *sys.argv[1:]]))
