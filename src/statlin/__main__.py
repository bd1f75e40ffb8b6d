import sys

from statlin.cli import main

sys.exit(main())
