"""Small things that several stages use."""
