"""From a model and records to the kernels and back: compiling, scheduling, random numbers, threads."""
