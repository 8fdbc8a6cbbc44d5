"""Writes the results as CSV files, best.json and an HTML report."""
