"""Record today's rules as the ones that the kernels match: python -m minitransformer.kernels

Run it after changing a rule and its kernels together. The tests then compare the two again.
"""

import json

from . import watch
from .edits import PROVEN

PROVEN.write_text(json.dumps(watch.digests(), indent=2) + "\n", "utf-8")
