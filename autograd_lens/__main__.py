import sys

from autograd_lens.cli import main

sys.exit(main())
