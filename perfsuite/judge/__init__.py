"""Gives a record its verdict, and names the causes of a change."""
