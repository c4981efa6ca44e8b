"""From a model to output tokens. Read decoder.py and greedy.py, then beam.py and sampling.py."""
