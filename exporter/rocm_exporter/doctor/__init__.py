"""Says why a figure is missing, and what would bring it back."""
