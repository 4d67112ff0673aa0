"""The same as `jaxskills transfer`."""

import sys

from jaxskills.cli import main

if __name__ == "__main__":
    sys.exit(main(["transfer", *sys.argv[1:]]))
