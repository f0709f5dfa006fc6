#!/bin/sh
# Small simulated logs, each beside its truth. Run through `make data`.
set -e
cd "$(dirname "$0")"
selbias simulate marketplace --items 10 --size 2000 --out ratings.csv --truth ratings-truth.csv
selbias simulate marketplace --grades stars --items 10 --size 4000 --out stars.csv --truth stars-truth.csv
selbias simulate impressions --items 10 --size 1500 --out slates.csv --truth slates-truth.csv
selbias simulate panel --items 40 --size 2000 --out panel.csv --truth panel-truth.csv
selbias simulate balanced --policy ols-greedy --size 2000 --out bandit.csv --truth bandit-truth.csv
