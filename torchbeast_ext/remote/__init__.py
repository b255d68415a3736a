"""Environments in other processes or on other machines, over PolyBeast's gRPC protocol. Nothing here imports torch."""
