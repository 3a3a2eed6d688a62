# Sourced by the checks beside it. Installs the reference engines once, and exports what the opt-in tests need.
# shellcheck shell=bash
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

cache=${COREWISE_CI_CACHE:-$HOME/.cache/corewise-ci}
mkdir -p "$cache"

failures=()

# Runs one check. A failure is kept for `finish`, so that one run shows them all.
check() {
    local start=$SECONDS result=passed
    printf '\n== %s\n' "$*"
    "$@" || { result=FAILED; failures+=("$*"); }
    printf '== %s in %d s\n' "$result" $((SECONDS - start))
}

finish() {
    if ((${#failures[@]})); then
        printf 'FAILED: %s\n' "${failures[@]}" >&2
        exit 1
    fi
    echo "All checks passed."
}

# provide FOLDER RECIPE INSTALLER: runs the installer unless the folder was completed from the same recipe.
provide() {
    if [[ $(cat "$1/.recipe" 2>/dev/null) != "$2" ]]; then
        rm -rf "$1"
        "$3" "$1"
        printf '%s\n' "$2" >"$1/.recipe"
    fi
}

# debian PACKAGE...: installs those that are missing.
debian() {
    local missing=() sudo=()
    for package; do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    ((EUID == 0)) || sudo=(sudo)
    "${sudo[@]}" apt-get update -qq
    "${sudo[@]}" apt-get install -y -qq --no-install-recommends "${missing[@]}"
}

reference_packages=(python=3.11 pytorch-cpu 'transformers=5.*' jinja2 sentencepiece pip)
reference_wheels=(gguf mypy openai ruff vllm-router==0.1.17)
# These join an environment that exists, so that a new one does not cost a download of PyTorch.
extra_wheels=(anthropic jsonschema protobuf pydantic)

install_reference() {
    micromamba create --yes --quiet --prefix "$1" --override-channels --channel conda-forge "${reference_packages[@]}"
    "$1/bin/python" -m pip install --quiet "${reference_wheels[@]}"
}

install_extras() {
    "$COREWISE_PYTHON" -m pip install --quiet "${extra_wheels[@]}"
    mkdir "$1"
}

if [[ -z ${COREWISE_PYTHON:-} ]]; then
    provide "$cache/reference" "${reference_packages[*]} ${reference_wheels[*]}" install_reference
    COREWISE_PYTHON=$cache/reference/bin/python
    provide "$cache/reference/extras" "${extra_wheels[*]}" install_extras
fi
COREWISE_PEER_PYTHON=$(COREWISE_CI_CACHE=$cache "$COREWISE_PYTHON" scripts/peers/environment.py)
COREWISE_LLAMA_CPP=$("$COREWISE_PYTHON" scripts/peers/sources.py)
export COREWISE_PYTHON COREWISE_PEER_PYTHON COREWISE_LLAMA_CPP

# Outside the checkout, so that a fresh one starts warm.
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$cache/target}

# Cargo goes by file times alone, and would run the binaries that another checkout has built there since.
if [[ $(cat "$cache/checkout" 2>/dev/null) != "$PWD $CARGO_TARGET_DIR" ]]; then
    git ls-files -z '*.rs' | xargs -0 touch --no-create
    echo "$PWD $CARGO_TARGET_DIR" >"$cache/checkout"
fi
