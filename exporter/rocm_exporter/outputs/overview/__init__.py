"""A snapshot in words and rounded figures: what the page and `status` both show."""
