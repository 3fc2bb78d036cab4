"""`python -m tfops`."""

import sys

from tfops.cli import main

sys.exit(main())
