"""`python -m proa` is the `proa` command."""

from proa.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
