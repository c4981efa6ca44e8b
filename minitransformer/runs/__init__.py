"""Trained models on disk: the run folder, its settings, and what `mt.load` returns."""
