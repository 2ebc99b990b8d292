"""The GPU itself: what it is, what state it is in, and running CUDA C++ on it."""
