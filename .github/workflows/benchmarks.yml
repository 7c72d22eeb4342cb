name: Benchmarks

on:
  pull_request:
    paths: ["fastml/**", "src/**", "bench/**", setup.py, pyproject.toml]

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  compare:
    name: No slowdown against the base branch
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      # HEAD is the pull request merged into its base, and HEAD^ is that base.
      - uses: actions/checkout@v5
        with:
          fetch-depth: 2
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: pip install -e ".[test]" "setuptools>=77" "Cython>=3.1"
      - name: Compare
        shell: bash # which sets pipefail
        run: python -m bench compare HEAD^ HEAD | tee "$RUNNER_TEMP/comparison"
      - name: Summarise
        if: ${{ !cancelled() }}
        run: sed 's/^/    /' "$RUNNER_TEMP/comparison" >>"$GITHUB_STEP_SUMMARY"
