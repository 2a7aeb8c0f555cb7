"""PyTorch modules. These import their library."""
