"""Training, for the commands and for `mt.train`. Read step.py first."""
