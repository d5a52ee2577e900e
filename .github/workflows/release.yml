name: Test and release

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  test:
    runs-on: ubuntu-latest
    container:
      image: python:3.13-bookworm
      options: --privileged  # the window tests run Blender in a mount namespace
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-node@v6
        with:
          node-version: 26
      - run: .ci/run

  build:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v6
      - run: make addon
      - uses: actions/upload-artifact@v6
        with:
          name: dist
          path: dist
          compression-level: 0

  # Installs each system's zip in the bpy wheel, and runs the operators and the batch script from it.
  test-zip:
    needs: build
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, windows-latest, macos-latest]
        bpy: ["4.2", "5.3"]
    runs-on: ${{ matrix.os }}
    env:
      BIN: ${{ matrix.os == 'windows-latest' && 'Scripts' || 'bin' }}
      BPY: ${{ matrix.bpy }}
    steps:
      - uses: actions/checkout@v6
      - uses: astral-sh/setup-uv@v7
      - uses: actions/download-artifact@v7
        with:
          name: dist
          path: dist
      - if: runner.os == 'Linux'
        run: sudo apt-get update && sudo apt-get install --yes libegl1 libgl1 libsm6 libxfixes3 libxi6 libxkbcommon0 libxrender1
      - run: |
          uv venv --no-project .venv
          uv pip install --constraints requirements.lock --editable . hypothesis platformdirs pytest trimesh
          ".venv/$BIN/python" tools/setup_environment.py .blenders/bpy --bpy "$BPY"
      - run: |
          export CANON_TEST_DIST=dist CANON_TEST_WHEELS=".blenders/bpy/$BIN/python"
          ".venv/$BIN/pytest" tests/common/test_filesystem.py tests/common/test_paths.py
          ".venv/$BIN/pytest" -s tests/slow/test_addon_installation.py -k bpy_wheel

  release:
    if: startsWith(github.ref, 'refs/tags/')
    needs: [test, test-zip]
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v7
        with:
          name: dist
          path: dist
      - run: gh release create "$GITHUB_REF_NAME" dist/*.zip dist/*.whl --repo "$GITHUB_REPOSITORY" --generate-notes
        env:
          GH_TOKEN: ${{ github.token }}
