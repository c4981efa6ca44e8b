"""Text files, tokenizers, batches and the copy task."""
