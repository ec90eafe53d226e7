name: Test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

env:
  # As rust-version in Cargo.toml.
  RUSTUP_TOOLCHAIN: "1.95"

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
          # The upgrade test builds the last release from the history.
          fetch-depth: 0

      - name: Install Rust
        run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --component clippy,rustfmt

      - name: Install micromamba, with which the tests install Nomad
        if: runner.os == 'Linux'
        uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none

      - run: cargo fmt --check
      - run: cargo clippy --all-targets --locked -- -D warnings
      - run: cargo test --locked
        if: runner.os == 'Windows'

      # Many tests need namespaces and cgroups, and under CI=true they fail without root.
      - name: Test as root
        if: runner.os == 'Linux'
        run: |
          cargo test --locked --no-run
          sudo --preserve-env env "PATH=$PATH" "HOME=$HOME" cargo test --locked
