"""The patterns of serving a model."""
