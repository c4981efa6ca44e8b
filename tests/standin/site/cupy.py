"""With this folder on PYTHONPATH, `import cupy` gives the stand-in, in any process."""

import sys

from tests import standin

sys.modules["cupy"] = standin.make_cupy()
