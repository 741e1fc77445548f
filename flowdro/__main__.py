"""`python -m flowdro`."""

import sys

from flowdro.cli import main

sys.exit(main())
