"""The machine and the process: cores, signals, compiled code, random state and other learners."""
