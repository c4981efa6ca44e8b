"""What `train` and `copy` add to the loop: from settings and files to a task and a model."""
