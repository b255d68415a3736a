"""Functions on tensors, each in plain torch for any device, beside a faster form for the CPU. They know no world."""
