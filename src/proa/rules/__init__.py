"""Operator rules, and the generator that derives every mode from them."""
