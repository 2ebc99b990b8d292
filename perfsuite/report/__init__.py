"""Turns runs into text and JSON."""
