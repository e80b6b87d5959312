"""`python -m interop` is the `adapter` command, for a checkout that is not installed."""

import sys

from ._cli import main

sys.exit(main())
