"""PyTensor operations, graph utilities, the model registry, and adapters of private interfaces."""
