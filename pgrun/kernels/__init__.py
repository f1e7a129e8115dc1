"""Functions tuned for a CPU, each beside the plain twin whose numbers it must match."""
