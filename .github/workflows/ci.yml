name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 40
    container:
      # The tests unpack Debian's packages, and make mount and network namespaces as root.
      image: node:22-bookworm
      options: --privileged --init --shm-size 2g
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      - name: Install what the tests take from the system
        run: |
          apt-get update
          apt-get install --yes python3-venv iproute2 debian-archive-keyring
          git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: .ci/run
