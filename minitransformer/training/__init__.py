"""Training. `mt.train` is in train.py, which hands a job to loop.py, which repeats step.py.

Between steps, metrics.py logs and validates, and stores.py keeps checkpoints and the model.
"""
