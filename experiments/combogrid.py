"""The same as `jaxskills combogrid`."""

import sys

from jaxskills.cli import main

if __name__ == "__main__":
    sys.exit(main(["combogrid", *sys.argv[1:]]))
