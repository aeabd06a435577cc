//! `calve completions`.

use std::io::Write;

use clap::CommandFactory;

use crate::Failure;
use crate::args::Args;

const EXAMPLES: &str = "Examples:
  calve completions bash > ~/.local/share/bash-completion/completions/calve
  calve completions fish > ~/.config/fish/completions/calve.fish";

/// Print the script that completes commands and flags in a shell
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Completions {
    /// The shell that the script is for
    shell: clap_complete::Shell,
}

impl Completions {
    pub fn run(self) -> Result<(), Failure> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Args::command(), "calve", &mut script);
        Ok(std::io::stdout().write_all(&script)?)
    }
}
