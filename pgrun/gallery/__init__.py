"""Small models from several fields, one to a file, to copy as a starting point."""
