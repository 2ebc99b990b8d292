"""What a call reads and writes, kept so that every sample starts from the same state."""
