"""Looks at trained agents and their logs. Training never imports it."""
