//! Embeds the viewer's page, if `scripts/dev web` has built it, and GCC's unwinder.

use std::error::Error;
use std::fmt::Write;
use std::path::{Path, PathBuf};

fn main() -> Result<(), Box<dyn Error>> {
    // Otherwise the binary would need libgcc_s beside libc.
    if std::env::var("TARGET")?.ends_with("-linux-gnu") {
        println!("cargo::rustc-link-lib=static:-bundle,+whole-archive=gcc_eh");
    }
    let web = Path::new(&std::env::var("CARGO_MANIFEST_DIR")?).join("../web");
    let folder = std::env::var_os("CALVE_PAGE").map_or_else(|| web.join("dist"), PathBuf::from);
    println!("cargo::rerun-if-env-changed=CALVE_PAGE");
    // Cargo treats a missing path as changed in every build, so only an existing path is watched.
    if let Some(watched) = [&folder, &web].into_iter().find(|path| path.exists()) {
        println!("cargo::rerun-if-changed={}", watched.display());
    }
    let mut source = String::from("&[");
    for entry in folder.read_dir().into_iter().flatten() {
        let entry = entry?;
        if entry.file_type()?.is_file() {
            write!(source, "({:?}, include_bytes!({:?})),", entry.file_name(), entry.path())?;
        }
    }
    Ok(std::fs::write(Path::new(&std::env::var("OUT_DIR")?).join("page.rs"), source + "]")?)
}
