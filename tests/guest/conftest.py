collect_ignore = ["inside"]  # `make test-guest` runs those in the guest
