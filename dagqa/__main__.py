"""`python -m dagqa`."""

import sys

from dagqa.cli import main

sys.exit(main())
