import sys

from jaxskills.cli import main

sys.exit(main())
