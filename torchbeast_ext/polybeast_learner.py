"""`python -m torchbeast_ext.polybeast_learner`: trains from environment servers."""

from torchbeast_ext.cli import polybeast

if __name__ == "__main__":
    polybeast.learn()
