"""A policy and its parts: scales, a torso and a head."""
