"""Settings, their defaults, and the names under which parts are registered."""
