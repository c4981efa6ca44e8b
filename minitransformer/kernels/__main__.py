"""Record today's source as the one that the kernels match: python -m minitransformer.kernels

Run it after changing the plain code and its kernels together. The tests then compare the two again.
"""

import json
from pathlib import Path

from .edits import PROVEN, digests

Path(str(PROVEN)).write_text(json.dumps(digests(), indent=2) + "\n", "utf-8")
