"""What is done with a trained policy, or with many runs."""
