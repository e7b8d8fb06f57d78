"""Scores and statistics, from arrays and tables."""
