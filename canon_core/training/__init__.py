"""Train the default method: `head` for `canon train`, `encoder` for `make built-in`, and the modules that both use."""
