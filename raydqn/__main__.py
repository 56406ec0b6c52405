import sys

from raydqn.cli import main

sys.exit(main())
