"""One run's life: from a config to a plan, a session, and chunks of training."""
