"""Back ends that run a graph. None of them knows what a layer is."""
