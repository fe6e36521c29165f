"""Training pairs from clean photographs, in PyTorch. No function branches on a value, so a GPU never waits."""
