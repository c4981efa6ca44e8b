"""The course: a skeleton made from the real source, and a grader for it. See docs/course.md."""
