"""`python -m torchbeast_ext.polybeast`: starts the environment servers, trains from them, and stops them."""

from torchbeast_ext.cli import polybeast

if __name__ == "__main__":
    polybeast.learn(with_servers=True)
