"""From a chain of torchvision transforms to programs for the render kernel."""
