"""Read, simulate and score food diaries. Nothing here imports PyTorch."""
