"""The public functions, with the signatures of their PyTorch namesakes."""
