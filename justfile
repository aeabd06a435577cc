# Short names for scripts/dev, which works without just.

set positional-arguments

# Install what is missing and run every test. ARGS go to pytest
test *ARGS:
    scripts/dev test "$@"

# Check the Rust's format, run clippy and run the Rust tests. ARGS go to cargo test
quick *ARGS:
    scripts/dev quick "$@"

# Run the simulations of crashes and races on more seeds
simulate *SEEDS:
    scripts/dev simulate "$@"

# Build the viewer's page and the binary, and install that as cargo does
install *ARGS:
    scripts/dev install "$@"

# Build the viewer's page into web/dist
web:
    scripts/dev web

# Load a sample into a temporary folder, and read it back
demo:
    scripts/dev demo

# Run a job on servers of its own: kafka-to-hdfs, file-to-orc or socket-to-hive
example NAME:
    scripts/dev example "$@"

# Run a server on 127.0.0.1 until Ctrl-C: s3, rest, postgres, azure, hdfs, hive or kafka
up NAME:
    scripts/dev up "$@"

# Check formatting, clippy, ruff and mypy
lint:
    scripts/dev lint

# Format the Rust and the Python
fmt:
    scripts/dev fmt

# Run bench/NAME.py on the build that is shipped
bench NAME *ARGS:
    scripts/dev bench "$@"

# Run the build that is shipped for 30 minutes under faults, and check every row
soak *ARGS:
    scripts/dev soak "$@"

# Fuzz each of Calve's own parsers for ten minutes
fuzz *ARGS:
    scripts/dev fuzz "$@"

# Build the archive, the wheel and the npm package into dist/
dist:
    scripts/dev dist

# Install Calve in each way, outside the checkout, and run it
installs *ARGS:
    scripts/dev installs "$@"
