name: test
on: [push, pull_request]
permissions:
  contents: read
jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - run: .ci/run

  valkey:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - name: Install Valkey 9
        run: |
          "$CONDA/bin/conda" create --yes --prefix "$RUNNER_TEMP/valkey" \
            --override-channels --channel conda-forge valkey-server=9
          echo "KEYLAB_SERVER=$RUNNER_TEMP/valkey/bin/valkey-server" >> "$GITHUB_ENV"
      - run: .ci/run

  macos:
    runs-on: macos-15
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Offer the runner's Chrome to the browser tests as chromium
        run: |
          mkdir "$RUNNER_TEMP/bin"
          cat > "$RUNNER_TEMP/bin/chromium" <<'END'
          #!/bin/sh
          exec "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome" "$@"
          END
          chmod +x "$RUNNER_TEMP/bin/chromium"
          echo "$RUNNER_TEMP/bin" >> "$GITHUB_PATH"
      - run: .ci/run # This installs Redis with Homebrew.

  conda:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    defaults:
      run:
        shell: bash -el {0} # `conda activate` needs a login shell.
    steps:
      - uses: actions/checkout@v4
      - uses: conda-incubator/setup-miniconda@v3
        with:
          miniforge-version: latest
      - run: conda env create -f environment.yml
      # ruff and mypy are left to the other jobs, where the lock fixes their versions.
      - run: |
          conda activate keylab
          pytest -n 2 --dist loadscope --nbval notebooks tests
