"""Further processes, which take batches off the one that reads the input and writes the results."""
