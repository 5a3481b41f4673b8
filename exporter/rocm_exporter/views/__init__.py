"""A snapshot arranged for those who show it: the page, the terminal and schedulers."""
