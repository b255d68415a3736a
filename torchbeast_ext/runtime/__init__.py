"""The one training loop, and what it needs: seeds, collection, the run folder, signals and progress."""
