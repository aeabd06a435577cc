//! Generates the JavaScript glue of a wasm build: for the npm package, or for a page.
//!
//! The generator must be the same version as the `wasm-bindgen` in the module. Building it from
//! the workspace's lock file keeps the two in step, with nothing to install.

use std::error::Error;
use std::fs;
use std::path::Path;

use wasm_bindgen_cli_support::Bindgen;

const USAGE: &str = "usage: calve-bindgen npm|web MODULE.wasm FOLDER";

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [target, module, folder] = &arguments[..] else { return Err(USAGE.into()) };
    let mut bindgen = Bindgen::new();
    bindgen.input_path(module).remove_name_section(true);
    match target.as_str() {
        "npm" => write_glue_factory(&mut bindgen, Path::new(folder)),
        "web" => Ok(bindgen.web(true)?.omit_default_module_path(false).generate(folder)?),
        _ => Err(USAGE.into()),
    }
}

/// Writes an ES module whose one function makes new glue at each call. Glue serves only one wasm
/// instance, and the package needs a new instance after a trap.
fn write_glue_factory(bindgen: &mut Bindgen, folder: &Path) -> Result<(), Box<dyn Error>> {
    bindgen.no_modules(true)?.typescript(true).out_name("calve").generate(folder)?;
    let wrap = |file: &str, before: &str, after: &str| {
        let path = folder.join(file);
        fs::write(&path, format!("{before}{}{after}", fs::read_to_string(&path)?))
    };
    wrap("calve.js", "export function newGlue() {\n", "\nreturn wasm_bindgen;\n}\n")?;
    Ok(wrap(
        "calve.d.ts",
        "",
        "\nexport function newGlue(): typeof wasm_bindgen;\nexport type { wasm_bindgen };\n",
    )?)
}
