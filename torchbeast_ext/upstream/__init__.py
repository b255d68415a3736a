"""The flags, networks and checkpoints of TorchBeast and RIDE."""
