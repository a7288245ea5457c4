name: CI
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read
concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true
jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Allow user namespaces, so that both sandboxes are tested
        run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      # The demo's flawed samples would otherwise annotate every pull request.
      - run: env -u GITHUB_ACTIONS .ci/run
  samples:
    # A runner as it comes, where dagqa falls back to its Landlock sandbox.
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: make setup
      - run: .venv/bin/dagqa check --report build/samples.html
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: samples
          path: build/samples.html
