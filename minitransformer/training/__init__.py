"""Training: one step (step.py), the loop around it (loop.py), and the run folder (folder.py)."""
