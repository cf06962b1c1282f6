"""What happens around training: merging, scoring, W&B media, the clock and checkpoints."""
