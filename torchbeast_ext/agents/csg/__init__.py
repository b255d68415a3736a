"""CSG, the curious sub-goal focused agent (van Rossum et al., 2021)."""
