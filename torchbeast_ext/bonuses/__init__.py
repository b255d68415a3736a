"""Intrinsic rewards, a file each."""
