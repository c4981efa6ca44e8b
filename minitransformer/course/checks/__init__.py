"""The checks of each stage. They run beside the student's package, and import nothing of ours."""
