"""Checking gradients: `mt.gradcheck`, and the `check` command. Read verdict.py first."""
