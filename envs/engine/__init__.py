"""MiniGrid compiled with Numba: the same levels, views and rewards as `minigrid`, for the same seeds and actions."""
