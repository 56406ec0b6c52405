"""What the `compiled` runner adds to Inductor, the back end of `torch.compile`."""
