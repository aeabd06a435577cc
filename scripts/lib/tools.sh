# Finds or installs the programs that the tests run. One on PATH is used if it is new enough.
# Progress goes to stderr, so that stdout is only the output of the command that was asked for.

venv=$CALVE_CACHE/venv

die() {
    echo "error: $*" >&2
    exit 1
}

have() {
    command -v "$1" >/dev/null
}

# conda_install NAME WANTED SPEC...
# Installs the conda-forge packages SPEC into $CALVE_CACHE/tools/NAME, unless they are there.
# WANTED tells someone without micromamba what to install instead.
conda_install() {
    local prefix=$CALVE_CACHE/tools/$1 wanted=$2
    shift 2
    [[ -f $prefix/.installed && $(<"$prefix/.installed") == "$*" ]] && return
    have micromamba ||
        die "this needs $wanted. Install that, or put micromamba on PATH to have it fetched."
    echo "Installing $* into $prefix" >&2
    rm -rf "$prefix"
    micromamba create --yes --quiet --root-prefix "$CALVE_CACHE/mamba" --prefix "$prefix" \
        --override-channels --channel conda-forge "$@" >&2
    echo "$*" >"$prefix/.installed"
}

need_rust() {
    have cargo || die "this needs Rust 1.95 or later. Install it with rustup."
    have cc || die "this needs a C compiler, as cc on PATH."
}

# Makes $venv hold exactly tests/requirements.txt.
need_python() {
    local wanted=$root/tests/requirements.txt python=python3
    [[ -x $venv/bin/python ]] && cmp -s "$wanted" "$venv/requirements.txt" && return
    if ! python3 -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
        conda_install python "Python 3.11 or later, with venv" python=3.11
        python=$CALVE_CACHE/tools/python/bin/python
    fi
    echo "Installing tests/requirements.txt into $venv" >&2
    "$python" -m venv --clear "$venv"
    "$venv/bin/python" -m pip install --quiet --no-compile --cache-dir "$CALVE_CACHE/pip" \
        --requirement "$wanted" >&2
    cp "$wanted" "$venv/requirements.txt"
}

# Vite needs a Node that can require an ES module.
need_node() {
    node -e 'process.exit(process.features.require_module ? 0 : 1)' 2>/dev/null && return
    conda_install node "Node.js 20.19, or 22.12 or later" 'nodejs>=22.12'
    PATH=$CALVE_CACHE/tools/node/bin:$PATH
}

# Spark runs on Java 17 and 21, and takes the one in JAVA_HOME before the one on PATH.
need_java() {
    local version
    version=$("${JAVA_HOME:+$JAVA_HOME/bin/}java" -version 2>&1) || true
    if [[ ! $version =~ version\ \"(17|21)[.\"] ]]; then
        conda_install java "Java 17 or 21" openjdk=17
        export JAVA_HOME=$CALVE_CACHE/tools/java/lib/jvm
        PATH=$JAVA_HOME/bin:$PATH
    fi
    if ! have mvn; then
        conda_install maven Maven maven=3 openjdk=17
        PATH=$PATH:$CALVE_CACHE/tools/maven/bin
    fi
}

# need_servers [NAME]
# Puts on PATH what tests/support/servers runs for NAME, or for every server.
need_servers() {
    case ${1:-all} in
        s3 | rest) need_seaweed ;;
        postgres) need_postgres ;;
        azure) need_azurite ;;
        hdfs | kafka) need_java ;;
        hive)
            need_java
            need_postgres
            ;;
        all)
            need_seaweed
            need_postgres
            need_azurite
            need_prometheus
            need_java
            ;;
        *) die "there is no server called $1. Try s3, rest, postgres, azure, hdfs, hive or kafka." ;;
    esac
}

# Its Iceberg catalog changes between releases, so only this one will do.
need_seaweed() {
    [[ $(weed version 2>/dev/null) == *' 4.18 '* ]] && return
    conda_install seaweedfs "SeaweedFS 4.18" seaweedfs=4.18
    PATH=$CALVE_CACHE/tools/seaweedfs/bin:$PATH
}

need_prometheus() {
    have prometheus && return
    conda_install prometheus Prometheus prometheus
    PATH=$CALVE_CACHE/tools/prometheus/bin:$PATH
}

# Debian keeps the server's programs off PATH.
need_postgres() {
    have initdb && return
    local found=(/usr/lib/postgresql/*/bin/initdb)
    if [[ ! -x ${found[0]} ]]; then
        conda_install postgres PostgreSQL postgresql
        found=("$CALVE_CACHE/tools/postgres/bin/initdb")
    fi
    PATH=$PATH:${found[0]%/*}
}

need_azurite() {
    local prefix=$CALVE_CACHE/tools/azurite package=azurite@3.37.0
    need_node
    if [[ ! -f $prefix/.installed || $(<"$prefix/.installed") != "$package" ]]; then
        have npm || die "this needs npm."
        echo "Installing $package into $prefix" >&2
        npm install --prefix "$prefix" --cache "$CALVE_CACHE/npm" --ignore-scripts --no-audit \
            --no-fund --no-update-notifier --loglevel=error "$package" >&2
        echo "$package" >"$prefix/.installed"
    fi
    PATH=$PATH:$prefix/node_modules/.bin
}

# Playwright drives the system's Chromium where there is one, and else fetches its own.
need_chromium() {
    have chromium && return
    if [[ $EUID == 0 ]] && have apt-get; then
        echo "Installing chromium" >&2
        apt-get update -qq >&2
        DEBIAN_FRONTEND=noninteractive apt-get install -y -qq chromium >&2
    else
        export PLAYWRIGHT_BROWSERS_PATH=$CALVE_CACHE/tools/chromium
        "$venv/bin/python" -m playwright install chromium >&2 ||
            die "this needs Chromium, as chromium on PATH."
    fi
}
