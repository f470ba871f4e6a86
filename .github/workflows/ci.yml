name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  linux:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: mamba-org/setup-micromamba@v2
      - run: .ci/run

  # A hosted Mac's GPU is virtual and below Apple7: it compiles every shader, and tests the CPU.
  macos:
    runs-on: macos-15
    timeout-minutes: 45
    env:
      EXTRAS: examples,test,reference
      NUVEC_STRICT_SHADERS: "1"
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Get Apple's shader compiler
        run: xcrun -sdk macosx metal --version || xcodebuild -downloadComponent MetalToolchain
      - name: Build the shim and the shaders, and test
        run: make test
      - run: .venv/bin/python -m nuvec.doctor
      - name: Build the wheel, which must hold the shim and the precompiled shaders
        run: |
          .venv/bin/python -m pip wheel --no-deps --wheel-dir dist .
          unzip -l dist/*.whl | grep 'metal/_shim'
          unzip -l dist/*.whl | grep '\.metallib'
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-macos-arm64
          path: dist/*.whl

  # Set the repository variable METAL_RUNNER to true once a Mac with Apple silicon is registered.
  metal:
    if: vars.METAL_RUNNER == 'true' && github.event_name == 'push'
    runs-on: [self-hosted, macOS, ARM64]
    timeout-minutes: 90
    env:
      EXTRAS: examples,test,reference
      NUVEC_REQUIRE_GPU: "1"
      NUVEC_STRICT_SHADERS: "1"
    steps:
      - uses: actions/checkout@v4
      - run: make build
      - name: Every kernel compiles and is right, and the precompiled shaders are in use
        run: .venv/bin/python -m nuvec.doctor --full && grep 'shaders. in use' nuvec-doctor.txt
      - name: Test under API validation
        if: ${{ !cancelled() }}
        run: make test
        env:
          MTL_DEBUG_LAYER: "1"
      # tests/devices.py names the kernels that are skipped. Other processes would not skip them.
      - name: Test under shader validation, with shaders compiled at run time
        if: ${{ !cancelled() }}
        run: .venv/bin/python -m pytest -q --devices=gpu tests/ops tests/transforms tests/recorded
        env:
          MTL_SHADER_VALIDATION: "1"
          NUVEC_METALLIB: "off"
      - run: .venv/bin/python -m nuvec.bench --device gpu
