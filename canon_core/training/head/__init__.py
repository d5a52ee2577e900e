"""Train a head for `canon train`. `cross_validation.train_head` is the entry point."""
