"""What every layer needs to run well: compiled kernels, deadlines, threads, progress, files."""
