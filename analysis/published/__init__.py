"""Published learning curves: where they are, how they were measured, and how to get them."""
