"""Using a trained model: what `mt.load` returns, and `mt.generate`."""
