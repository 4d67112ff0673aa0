"""The same as `jaxskills metagrid`."""

import sys

from jaxskills.cli import main

if __name__ == "__main__":
    sys.exit(main(["metagrid", *sys.argv[1:]]))
