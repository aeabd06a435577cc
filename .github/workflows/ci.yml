name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install 1.95 --component clippy,rustfmt && rustup default 1.95
      # scripts/dev installs the other tools and the servers with it.
      - uses: mamba-org/setup-micromamba@v2
      - uses: actions/cache@v4
        with:
          path: ~/.cache/calve
          key: ${{ runner.os }}-${{ hashFiles('Cargo.lock', 'Cargo.toml', 'tests/requirements.txt', 'npm/package-lock.json') }}
          restore-keys: ${{ runner.os }}-
      - run: .ci/run
