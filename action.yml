name: perfsuite
description: Installs a project, measures it with perfsuite, and keeps the report.

inputs:
  paths:
    description: The tests and benchmarks to run, one a line.
    default: ""
  arguments:
    description: More arguments for perfsuite, one a line, such as --perf-adopt.
    default: ""
  gpu:
    description: true fails on a runner with no GPU. false passes if nothing can run without one.
    default: "true"
  command:
    description: ab compares with the base, and run with the baselines.
    default: ab
  base:
    description: What ab compares with. The default needs a checkout with a fetch-depth of 2.
    default: HEAD^1
  build:
    description: A shell command with which ab builds native code for each side.
    default: ""
  install:
    description: Arguments for pip in a new environment. If empty, the job's own is used.
    default: -r requirements-perf.txt -e .
  name:
    description: Names the report and its artifact, so each job of a workflow needs its own.
    default: ""

runs:
  using: composite
  steps:
    - name: Check the inputs
      shell: bash
      env:
        COMMAND: ${{ inputs.command }}
        GPU: ${{ inputs.gpu }}
        NAME: ${{ inputs.name || github.job }}
      run: |
        refuse() { echo "::error::$1"; exit 2; }
        [[ $COMMAND == ab || $COMMAND == run ]] || refuse "command must be ab or run."
        [[ $GPU == true || $GPU == false ]] || refuse "gpu must be true or false."
        [[ $NAME =~ ^[[:alnum:]_][[:alnum:]_.-]*$ ]] || refuse "name must be letters, digits, _, . or -."
    - name: Install
      if: inputs.install != ''
      shell: bash
      env:
        INSTALL: ${{ inputs.install }}
      run: |
        read -rd '' -a requirements <<< "$INSTALL" || true # read fails at the end of its input
        python3 -m venv "$RUNNER_TEMP/perfsuite-venv"
        "$RUNNER_TEMP/perfsuite-venv/bin/pip" install -q "${requirements[@]}"
        echo "$RUNNER_TEMP/perfsuite-venv/bin" >> "$GITHUB_PATH"
    - name: Require a GPU
      if: inputs.gpu == 'true'
      shell: bash
      run: python3 -c 'import torch; torch.zeros(1, device="cuda")'
    - name: Measure
      shell: bash
      env:
        PATHS: ${{ inputs.paths }}
        ARGUMENTS: ${{ inputs.arguments }}
        GPU: ${{ inputs.gpu }}
        COMMAND: ${{ inputs.command }}
        BASE: ${{ inputs.base }}
        BUILD: ${{ inputs.build }}
        NAME: ${{ inputs.name || github.job }}
      run: |
        if ! command -v perfsuite > /dev/null; then
          echo "::error::perfsuite is not installed. Add its URL to requirements-perf.txt."
          exit 2
        fi
        mapfile -t words < <(printf '%s\n' "$ARGUMENTS" "$PATHS" | sed '/^$/d')
        out=$RUNNER_TEMP/perfsuite-$NAME.out/$NAME
        mkdir -p "${out%/*}"
        status=0
        if [[ $COMMAND == ab ]]; then
          options=(--base "$BASE" --format markdown -o "$out.md")
          [[ -z $BUILD ]] || options+=(--build "$BUILD")
          [[ $GPU == true ]] || options+=(--allow-empty)
          perfsuite ab "${options[@]}" "${words[@]}" || status=$?
        else
          perfsuite run --perf-json="$out.json" "${words[@]}" || status=$?
          perfsuite report "$out.json" --format markdown -o "$out.md" || true # it exits as the run did
        fi
        [[ -s $out.md ]] || echo "## Nothing was compared: see the job's log" > "$out.md"
        [[ $GPU == true ]] || sed -i '1i **This job has no GPU, so it times no kernel.**\n' "$out.md"
        tee -a "$GITHUB_STEP_SUMMARY" < "$out.md"
        exit "$status"
    - uses: actions/upload-artifact@v6
      if: ${{ !cancelled() }}
      with:
        name: perfsuite-${{ inputs.name || github.job }}
        path: ${{ runner.temp }}/perfsuite-${{ inputs.name || github.job }}.out
        overwrite: true
