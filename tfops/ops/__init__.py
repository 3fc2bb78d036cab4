"""PyTorch-exact layout ops."""

__all__: list[str] = []
