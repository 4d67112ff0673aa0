"""The same as `jaxskills arcade`."""

import sys

from jaxskills.cli import main

if __name__ == "__main__":
    sys.exit(main(["arcade", *sys.argv[1:]]))
