"""Decides whether a call is right, and whether it really does its work."""
