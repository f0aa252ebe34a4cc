"""Scripts that get the data of the demo and the experiments."""
