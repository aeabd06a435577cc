# Builds what a release is made of.

# The binary as it is shipped, with whatever page is in web/dist.
build_dist() {
    need_rust
    cargo build --locked --release -p calve
    CALVE_BIN=$CARGO_TARGET_DIR/release/calve
}

# The archive and the wheel both hold this file.
write_notices() {
    python3 "$root/scripts/notices.py" >"$root/LICENSE-THIRD-PARTY"
}

# pack_archive FOLDER
pack_archive() {
    local version name shell
    version=$("$CALVE_BIN" --version)
    name=calve-${version##* }-$(rustc --print host-tuple)
    mkdir -p "$1/$name/completions"
    cp "$CALVE_BIN" "$root"/{LICENSE,LICENSE-THIRD-PARTY,README.md} "$1/$name"
    cp -R "$root"/{docs,examples} "$1/$name"
    rm -rf "$1/$name/examples/__pycache__"
    for shell in bash fish zsh; do
        "$CALVE_BIN" completions $shell >"$1/$name/completions/calve.$shell"
    done
    tar -czf "$1/$name.tar.gz" -C "$1" "$name"
    rm -r "${1:?}/$name"
}

# pack_wheel FOLDER. It reuses the build of build_dist.
pack_wheel() {
    local prefix=$CALVE_CACHE/tools/maturin
    [[ -x $prefix/bin/python ]] || python3 -m venv "$prefix" || die "this needs Python, with venv."
    "$prefix/bin/python" -m pip install --quiet --cache-dir "$CALVE_CACHE/pip" 'maturin>=1.9,<2' >&2
    "$prefix/bin/maturin" build --out "$1"
}
