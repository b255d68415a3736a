"""Looks at trained agents. Training never imports it."""
