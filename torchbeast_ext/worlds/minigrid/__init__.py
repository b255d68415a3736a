"""MiniGrid's world. Beside the engine and the papers' networks, only these files know what its codes mean."""
