"""From a trained model to output tokens. Read greedy.py, then cache.py, beam.py and sampling.py."""
