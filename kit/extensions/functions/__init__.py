"""A Python function or a PyTorch module as a target."""
