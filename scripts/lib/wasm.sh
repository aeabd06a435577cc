# Finds or installs a toolchain for WebAssembly, and builds the npm package and the page.

wasm_target=wasm32-unknown-unknown
# The folder of a second Rust, where the one on PATH cannot be given the wasm target.
wasm_rust=
npm_tools=$CALVE_CACHE/tools/npm

need_wasm() {
    need_wasm_rust
    need_wasm_cc
}

need_wasm_rust() {
    [[ -d $(rustc --print target-libdir --target $wasm_target) ]] && return
    have rustup && rustup target add $wasm_target && return
    conda_install rust "Rust's $wasm_target target" rust=1.96.0 "rust-std-$wasm_target=1.96.0"
    wasm_rust=$CALVE_CACHE/tools/rust/bin
}

# zstd and ring are C. Not every clang has the wasm back end: Apple's lacks it.
need_wasm_cc() {
    "${CC_wasm32_unknown_unknown:-clang}" --target=$wasm_target -x c -c /dev/null -o /dev/null \
        2>/dev/null && have "${AR_wasm32_unknown_unknown:-llvm-ar}" && return
    conda_install clang "clang with its wasm back end, and llvm-ar" clang=22 llvm-tools=22
    export CC_wasm32_unknown_unknown=$CALVE_CACHE/tools/clang/bin/clang
    export AR_wasm32_unknown_unknown=$CALVE_CACHE/tools/clang/bin/llvm-ar
}

# wasm_cargo SUBCOMMAND [ARGS]
wasm_cargo() {
    PATH=${wasm_rust:+$wasm_rust:}$PATH cargo "$1" --locked --target $wasm_target "${@:2}"
}

# The same on both wasm packages, so that dependencies have one set of features and compile once.
cargo_wasm() {
    wasm_cargo "$1" -p calve-wasm -p calve-web "${@:2}"
}

# bindgen npm|web MODULE FOLDER, where MODULE starts with its profile.
bindgen() {
    cargo run --quiet --locked -p calve-bindgen -- "$1" "$CARGO_TARGET_DIR/$wasm_target/$2.wasm" "$3"
}

# assemble_page PROFILE FOLDER
assemble_page() {
    rm -rf "$2"
    bindgen web "$1/page" "$2"
    bindgen web "$1/engine" "$2"
    cp "$root"/web/static/* "$2"
}

# Makes $npm_tools hold exactly npm/package-lock.json: the package's compiler, and what tests use.
# Update that file with --omit-lockfile-registry-resolved, so that it names no registry.
need_npm_tools() {
    need_node
    have npm || die "this needs npm."
    cmp -s "$root/npm/package-lock.json" "$npm_tools/.installed" && return
    echo "Installing npm/package-lock.json into $npm_tools" >&2
    mkdir -p "$npm_tools"
    cp "$root"/npm/package{,-lock}.json "$npm_tools"
    npm_in "$npm_tools" ci --ignore-scripts --no-audit --no-fund >&2
    cp "$root/npm/package-lock.json" "$npm_tools/.installed"
}

# npm_in FOLDER ARGS
npm_in() {
    (cd "$1" && npm --cache "$CALVE_CACHE/npm" --no-update-notifier --loglevel=error "${@:2}")
}

# pack_npm debug|web FOLDER
# Builds the npm package with that profile, as FOLDER/calve-VERSION.tgz.
pack_npm() {
    local stage=$CARGO_TARGET_DIR/npm-$1 folder id
    folder=$(absolute "$2")
    need_rust
    need_wasm
    need_npm_tools
    case $1 in
        debug) cargo_wasm build ;;
        *) wasm_cargo build -p calve-wasm --profile "$1" ;;
    esac
    rm -rf "$stage"
    mkdir -p "$stage/lib" "$folder"
    cp -R "$root"/npm/{package.json,tsconfig.json,src} "$root/LICENSE" "$stage"
    cp "$root/docs/reference/javascript.md" "$stage/README.md"
    ln -s "$npm_tools/node_modules" "$stage/node_modules"
    bindgen npm "$1/calve_wasm" "$stage/src"
    mv "$stage"/src/{calve.js,calve_bg.wasm} "$stage/lib"
    "$npm_tools/node_modules/.bin/tsc" --project "$stage" >&2
    id=$(cargo pkgid --locked -p calve-wasm)
    npm_in "$stage" pkg set "version=${id##*[#@]}"
    npm_in "$stage" pkg delete private devDependencies
    npm_in "$stage" pack --pack-destination "$folder" >/dev/null
}

# The quick builds that the tests run. Native builds after it embed that page.
# CALVE_WASM holds the package's tarball, and the node_modules that its tests use.
build_wasm() {
    export CALVE_WASM=$CARGO_TARGET_DIR/node CALVE_PAGE=$CARGO_TARGET_DIR/page
    rm -rf "$CALVE_WASM"
    pack_npm debug "$CALVE_WASM"
    ln -s "$npm_tools/node_modules" "$CALVE_WASM/node_modules"
    assemble_page debug "$CALVE_PAGE"
}

# The page as it is shipped.
build_page() {
    need_rust
    need_wasm
    wasm_cargo build -p calve-web --profile web
    assemble_page web "$root/web/dist"
}
