"""Scout, the default method. CSG borrows its bonus and its futility mask."""
