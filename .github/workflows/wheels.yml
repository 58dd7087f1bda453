# Builds the wheels and tries each one. It publishes nothing.
name: Wheels

on:
  workflow_dispatch:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  # The sdist holds the built front end, so no later job runs npm.
  sdist:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - run: pipx run build --sdist
      - uses: actions/upload-artifact@v4
        with:
          name: sdist
          path: dist/*.tar.gz

  # torch has no wheels for Intel Macs.
  native:
    needs: sdist
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: sdist
      - run: pipx run 'cibuildwheel==3.*' --output-dir wheelhouse ./*.tar.gz
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-${{ matrix.os }}
          path: wheelhouse/*.whl

  # Windows has no compiled library, and cibuildwheel refuses to make a pure wheel.
  pure:
    needs: sdist
    runs-on: windows-2025
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: actions/download-artifact@v4
        with:
          name: sdist
      - run: |
          tar -xzf ./*.tar.gz
          python -m pip wheel --no-deps --wheel-dir wheelhouse ./*.tar.gz
          python -m pip install wheelhouse/*.whl
          python ./*/scripts/check_wheel.py
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-pure
          path: wheelhouse/*.whl
