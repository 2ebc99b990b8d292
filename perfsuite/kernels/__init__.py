"""What the shipped suite measures: each kernel beside its PyTorch reference and its Work.

These serve the suite. They are not a library, and their signatures may change.
"""
