"""What is known of each family of environments. The rest of the package knows only what a world tells it."""
