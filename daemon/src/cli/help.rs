//! Shell completions and manual pages, made from the arguments' own definition.

use std::path::Path;

use clap::CommandFactory;

use super::arguments::Arguments;
use super::output::print;
use headgate_runtime::Failure;

/// The command without its hidden subcommands, which completions would otherwise offer.
fn visible_commands() -> clap::Command {
    let all = Arguments::command();
    let shown = all.get_subcommands().filter(|command| !command.is_hide_set()).cloned();
    clap::Command::new("headgate").version(env!("CARGO_PKG_VERSION")).subcommands(shown)
}

pub(super) fn completions(shell: clap_complete::Shell) -> Result<(), Failure> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut visible_commands(), "headgate", &mut script);
    print(String::from_utf8_lossy(&script).trim_end())
}

pub(super) fn man_pages(folder: &Path) -> Result<(), Failure> {
    clap_mangen::generate_to(Arguments::command(), folder)
        .map_err(|error| Failure::Run(format!("cannot write to {}: {error}", folder.display())))
}
