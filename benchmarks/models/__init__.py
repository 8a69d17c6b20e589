"""The models that the suites run."""
