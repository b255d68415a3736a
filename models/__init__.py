"""Networks alone: they know nothing of settings, losses or environments."""
