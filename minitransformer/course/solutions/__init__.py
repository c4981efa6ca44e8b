"""The projects' reference answers. A student's copy imports the student's package, not ours."""
