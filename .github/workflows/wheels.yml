name: Wheels

on:
  push:
    tags: ["v*"]
  pull_request:
    paths:
      - .cargo/config.toml
      - .ci/wheel
      - .github/workflows/wheels.yml
      - benches/realistic/**
      - "**/Cargo.toml"
      - Cargo.lock
      - pyproject.toml
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  wheel:
    name: ${{ matrix.runner }}, Python ${{ matrix.python }}
    runs-on: ${{ matrix.runner }}
    strategy:
      fail-fast: false
      matrix:
        # Each builds for its own processor, so that it can run what it built.
        runner: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, macos-15-intel, windows-2025]
        # The extension calls Python outside the stable ABI, so each version has its own wheel.
        python: ["3.11", "3.12", "3.13", "3.14", "3.14t", "3.15", "3.15t"]
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - uses: PyO3/maturin-action@v1
        with:
          # On Linux the build runs in a manylinux container, which has every Python version.
          args: >-
            --release --locked --pgo --out dist
            --interpreter ${{ runner.os == 'Linux' && format('python{0}', matrix.python) || 'python' }}
          manylinux: "2_28"
          # For `--pgo`, which trains each wheel on its own platform and Python.
          rustup-components: llvm-tools
      - name: Run the README's example from the wheel
        run: python .ci/wheel dist/*.whl
      - uses: actions/upload-artifact@v6
        with:
          name: wheel-${{ matrix.runner }}-${{ matrix.python }}
          path: dist
          if-no-files-found: error

  sdist:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: PyO3/maturin-action@v1
        with:
          command: sdist
          args: --out dist
      - name: Build a wheel from the sdist alone, and run the README's example from it
        run: |
          python -m pip wheel --no-deps --wheel-dir from-sdist dist/*.tar.gz
          python .ci/wheel from-sdist/*.whl
      - uses: actions/upload-artifact@v6
        with:
          name: sdist
          path: dist
          if-no-files-found: error
