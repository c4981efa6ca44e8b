"""Published models, in Hugging Face's layout: reading them, and writing them."""
