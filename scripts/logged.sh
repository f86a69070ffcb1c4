#!/usr/bin/env bash
# Runs a test, and keeps a copy of all that it prints.
# Usage: logged.sh LOG COMMAND...
set -uo pipefail
"${@:2}" 2>&1 | tee "$1"
