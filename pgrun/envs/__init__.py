"""The environment protocol, action spaces, and adapters for gymnax and Gymnasium."""
