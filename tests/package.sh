#!/bin/sh
# Install from a wheel and from a git URL, each into a clean environment, and run outside the checkout.
set -e
checkout=$(pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
"$1" -m build --wheel --outdir "$scratch" > /dev/null
for package in "$scratch"/*.whl "git+file://$checkout"; do
    "$1" -m venv --clear "$scratch/venv"
    "$scratch/venv/bin/pip" install -q --no-compile "$package"
    (
        cd "$scratch"
        ls venv/lib/*/site-packages/selbias/py.typed
        venv/bin/selbias simulate marketplace --out log.csv
        venv/bin/selbias analyze log.csv --out out | tail -n 1
    )
done
