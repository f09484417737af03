name: Check
description: Lint, test, and try an installed copy

runs:
  using: composite
  steps:
    - uses: actions/setup-node@v4
      with:
        node-version: 22
    - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --component clippy,rustfmt
      shell: bash
    - uses: Swatinem/rust-cache@v2
    - run: .ci/run
      shell: bash
    - run: scripts/try-package
      shell: bash
