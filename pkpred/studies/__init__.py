"""Many subjects: batch forecasts, simulated trials, scores, and the running and storing of them."""
