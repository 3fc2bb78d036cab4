"""Run `torch.export`, and watch for what it misses."""
