name: CI

on:
  push:
    branches: [main]
  pull_request:
  # A new release of a dependency can break a fresh install with no change here.
  schedule:
    - cron: "17 5 * * 1"

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-latest
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v7
        with:
          # The last step installs from this checkout's git URL, which a shallow clone can't serve.
          fetch-depth: 0
      - uses: actions/setup-python@v7
        with:
          python-version-file: .python-version
      - run: bash .ci/run
