"""From a trained model to output tokens. Read greedy.py, then cache.py, then beam.py."""
