"""The run folder: its settings, its files, and its older formats."""
