"""Agents decide how to act, and which rewards each of their policies learns from."""
