#!/usr/bin/env bash
# Runs each libFuzzer target from the tests' files, any real ones, or recorded traffic.
# The corpus, the log and any input that fails stay in BUILD_FOLDER/corpus.
# Usage: fuzz.sh BUILD_FOLDER SECONDS [TARGET...]
set -euo pipefail
shopt -s nullglob
build=$1 seconds=$2
targets=("${@:3}")
((${#targets[@]})) ||
    targets=(control demand frames hwloc json messages nccl plan relay rows smi handshake agreements)
failed=0

for target in "${targets[@]}"; do
    corpus=$build/corpus/$target
    mkdir -p "$corpus"
    leaks=1
    case $target in
    demand) echo '[[0, 3, 0, 1], [1e3, 0, 1, 0], [2, 0, 0, 1e-3], [0, 0.5, 7, 0]]' >"$corpus/seed" ;;
    frames) PYTHONPATH=bench python3 tests/fuzz/make_frames.py >"$corpus/seed" ;;
    control | messages | relay | rows) SEEDS=$corpus "$build/bin/fuzz_$target" ;&
    agreements) leaks=0 ;; # Their threads would set off a search after each input. The end has one.
    handshake) ;;
    json) cp tests/data/stored/topology-* "$corpus" ;;
    plan) cp tests/data/stored/plan-* "$corpus" ;;
    *) install -m 644 {tests/data,../shared/topologies}/*."$target".* "$corpus" ;;
    esac
    if "$build/bin/fuzz_$target" "$corpus" -max_total_time="$seconds" -max_len=65536 -timeout=20 \
        -detect_leaks="$leaks" -artifact_prefix="$corpus-" 2>"$corpus.log"; then
        echo "$target: clean. $(tail -1 "$corpus.log")"
    else
        tail -40 "$corpus.log"
        failed=1
    fi
done
exit $failed
