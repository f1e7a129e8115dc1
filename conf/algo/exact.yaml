# No learning: the exact solution, as `pgrun solve` runs it
name: exact
