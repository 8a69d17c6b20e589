"""`jit.save` and `jit.load`: a program and its weights in one file. See docs/files.md."""
