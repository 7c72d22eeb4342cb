"""One module per family, each with a list `CASES`. The format is described in bench/case.py."""
