"""Proa: a deep-learning framework in which each operator is written once."""
