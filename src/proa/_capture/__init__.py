"""Records eager code as a program, and replays that program with the code's effects.

The front ends `static` and `jit` are built on this.
"""
