"""The shipped weights, their recipes and their cards."""
