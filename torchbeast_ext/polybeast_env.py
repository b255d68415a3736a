"""`python -m torchbeast_ext.polybeast_env`: serves environments to learners."""

from torchbeast_ext.cli import polybeast

if __name__ == "__main__":
    polybeast.serve()
