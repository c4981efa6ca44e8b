"""Checking gradients: the cases of `minitransformer check`."""
