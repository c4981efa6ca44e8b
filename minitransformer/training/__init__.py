"""Training. Read loop.py, then step.py, then tasks.py."""
