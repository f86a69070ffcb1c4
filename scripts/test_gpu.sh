#!/usr/bin/env bash
# Runs the GPU suite under the CUDA settings that change how kernels load and queue, and under
# memcheck with a sample of the operators' tests. A test that such a setting rules out is skipped
# with the reason.
# Usage: test_gpu.sh BIN_FOLDER
set -uo pipefail
suite=${1:?name the folder that holds the suite}/suite
root=$(dirname "$0")/..
failed=0
# Some tests provoke errors of the CUDA API on purpose.
memcheck=(compute-sanitizer --tool memcheck --report-api-errors no --error-exitcode 1)

run() {
    local output status
    output=$(timeout 300 env "$@" 2>&1)
    status=$?
    if ((status == 77)); then
        echo "$output"
        exit 0
    fi
    echo "$*: $(grep -c '^\[ *OK' <<<"$output") passed," \
        "$(grep -c '^skipped' <<<"$output") skipped, exit status $status"
    grep '^skipped' <<<"$output" | sort -u | sed 's/^/    /'
    if ((status != 0)); then
        grep -v '^\[ *\(RUN\|OK\)' <<<"$output" | tail -40
        failed=1
    fi
}

for setting in CUDA_MODULE_LOADING=LAZY CUDA_MODULE_LOADING=EAGER CUDA_LAUNCH_BLOCKING=1 \
    CUDA_DEVICE_MAX_CONNECTIONS=1; do
    run "$setting" "$suite" cuda
done
run "$suite" cuda --copy-engine
run "$suite" mixed --copy-engine
if command -v compute-sanitizer >/dev/null; then
    run "${memcheck[@]}" "$suite" cuda --light
    python=$root/build/venv/bin/python3
    [[ -x $python ]] || python=python3
    echo "The operators under memcheck:"
    BINARY_UNDER_TEST=$(realpath "$1/mgi") SEED_FACTOR=0.15 timeout 500 \
        "${memcheck[@]}" --target-processes application-only "$python" -m pytest \
        "$root"/tests/ops/test_operator{s,_nested,_malformed}.py \
        -k "cuda-4 and not host_batch and not malformed_key" | tail -40 || failed=1
else
    echo "skipped: memcheck, since compute-sanitizer is not on the PATH"
fi
exit $failed
