"""GPUs as data: architectures, peaks, occupancy and the roofline."""
