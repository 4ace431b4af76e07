"""Races kfuse against PyTorch eager, torch.compile and jax.jit."""
