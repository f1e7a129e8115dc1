"""Traced records, explained failures, users' tables and quick imports."""
