"""Compiling and running pure functions, so that the bits are the same on any number of cores."""
