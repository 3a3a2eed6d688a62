#!/usr/bin/env bash
# Measures rotated KV, attention budgets and KV limits, for docs/approximations.md.
#
#   kv.sh WIKITEXT [rotation] [budget] [limit]
#
# WIKITEXT is test.txt of WikiText-2. COREWISE_PEER_PYTHON names the Python that makes the model files.
set -euo pipefail
text=$(realpath "${1:?give the path of the WikiText-2 test set}")
shift
cd "$(dirname "$0")/../.."
cargo build --release -p corewise-cli -p corewise-lab --bin corewise --example long_context
built=${CARGO_TARGET_DIR:-target}/release
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT

model() { "$COREWISE_PEER_PYTHON" scripts/peers/models.py "$@"; }

# perplexity FILE BYTES FLAG...
perplexity() {
    echo "$(basename "$1") ${*:3}: $(head -c "$2" "$text" | "$built/corewise" perplexity -m "$1" "${@:3}")"
}

rotation() {
    for file in "$(model smollm2 Q8_0)" "$(model smollm2-360m Q8_0)"; do
        perplexity "$file" 13925
        for type in q8_0 q4_0; do
            perplexity "$file" 13925 --kv-type "$type"
            perplexity "$file" 13925 --kv-type "$type" --kv-rotation false
        done
    done
    file=$(model smollm2 Q8_0)
    for type in f16 q8_0 q4_0; do
        perplexity "$file" 16450 --kv-type "$type"
    done
    THREADS=1 "$built/examples/long_context" speed "$file" "$text" 4096 - dense q8_0 q4_0 1024
}

budget() {
    perplexity "$(model smollm2 Q8_0)" 16450 --attention-budget 1024 --decode
    file=$(model granite-moe Q4_K_M)
    for mode in quality speed; do
        "$built/examples/long_context" "$mode" "$file" "$text" 16384 "$scratch/state" dense 4096 4096@1 2048 2048@1
    done
}

limit() {
    file=$(model smollm2 Q8_0)
    for flag in -c --kv-limit; do
        perplexity "$file" 16450 "$flag" 512
    done
    "$built/corewise" bench -m "$file" -t 1 -p 0 -n 64 -d 4096 --kv-limit 512
    for depth in 1024 4096; do
        /usr/bin/time -f "$depth deep: %M kB at the peak" \
            "$built/corewise" bench -m "$file" -p 0 -n 4 -d "$depth" -r 1 --kv-limit 512 > /dev/null
    done
}

(($#)) || set -- rotation budget limit
for part; do
    case $part in
    rotation | budget | limit) "$part" ;;
    *) echo "kv.sh: there is no part called $part; choose rotation, budget or limit" >&2 && exit 2 ;;
    esac
done
