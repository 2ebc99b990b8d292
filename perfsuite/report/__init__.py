"""Turns runs and comparisons into text, Markdown, HTML and JSON."""
