"""Record today's source as the one that the kernels match: python -m minitransformer.kernels

Run it after changing the plain code and its twins together. The tests then compare the two again.
"""

import json

from .guard import PROVEN, WATCHED, digest_of

PROVEN.write_text(json.dumps({name: digest_of(name) for name in WATCHED}, indent=2) + "\n", "utf-8")
