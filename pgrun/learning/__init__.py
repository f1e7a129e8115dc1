"""What the methods share: the loop, the rollout, the families, the critic and minibatches."""
