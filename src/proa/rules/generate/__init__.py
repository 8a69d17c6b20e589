"""Prints the rules as C++, Python, type stubs and a reference page."""
