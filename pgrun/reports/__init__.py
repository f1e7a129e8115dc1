"""Figures, the HTML page, and statistics over seeds."""
