//! The command line: arguments in, text and an exit status out.

mod address;
mod arguments;
mod candidate;
mod changes;
mod check;
mod client;
mod explain;
mod export;
mod help;
mod import;
mod output;
mod plugin;
mod progress;
mod remote;
mod results;
mod scaffold;
mod table;
mod tap;
mod test;
mod top;

use std::process::ExitCode;

use arguments::{Arguments, Command};
use clap::Parser;
use output::{print_json, print_stderr};

use crate::admin::{Admin, wire};
use headgate_runtime::{Ending, Failure, Inputs, Supervisor};

const FAILED: u8 = 1;
const BAD_USAGE: u8 = 2;
const UNHANDLED: u8 = 3;

pub fn main() -> ExitCode {
    headgate_runtime::exit_on_panic();
    headgate_host::set_own_program();
    let command = Arguments::parse().command;
    let (report, status) = std::sync::mpsc::channel();
    headgate_runtime::spawn("main", move || _ = report.send(execute(command).unwrap_or_else(report_failure)));
    let status = status.recv().unwrap_or(ExitCode::FAILURE);
    headgate_host::wait_for_workers();
    status
}

fn report_failure(failure: Failure) -> ExitCode {
    let (text, status) = match failure {
        Failure::Config(text) => (text, BAD_USAGE),
        Failure::Diagnosed(diagnostics) => (diagnostics.to_string(), BAD_USAGE),
        Failure::Run(why) => (format!("error: {why}"), FAILED),
    };
    print_stderr(&text);
    status.into()
}

fn execute(command: Command) -> Result<ExitCode, Failure> {
    match command {
        Command::Run { files, listen, socket, workers, hold, reset_state } => {
            let mut inputs = files.into_inputs()?;
            let flags = [("listen", listen), ("socket", socket), ("workers", workers)];
            inputs.flags.extend(flags.into_iter().filter_map(|(name, value)| Some((name, value?))));
            return run(Supervisor::new(inputs)?, &reset_state, hold);
        }
        Command::Check { files, deny_warnings, without_secrets, json } => check::check(
            &Inputs { allows_missing_secrets: without_secrets, ..files.into_inputs()? },
            deny_warnings,
            json,
        )?,
        Command::Test { files, json } => test::test(files.into_inputs()?.tests()?, json)?,
        Command::Explain { files, format, json } => explain::explain(&files.into_inputs()?.check()?, format, json)?,
        Command::Export { files, dialect, sample } => export::export(files, dialect, &sample)?,
        Command::Import { file } => import::import(&file)?,
        Command::Set { assignments, span, write } => remote::set(&assignments, span, &write)?,
        Command::Unset { names, write } => remote::unset(&names, &write)?,
        Command::Vars { target, json } => remote::vars(&target, json)?,
        Command::Status { daemon, json } => remote::status(&daemon, json)?,
        Command::Reload { daemon, reset_state, guard, change } => {
            remote::reload(&daemon, &wire::ReloadRequest { reset_state, guard }, &change)?
        }
        Command::Change(command) => changes::execute(command)?,
        Command::Results(request) => results::results(&request)?,
        Command::Tap { port, limit, rate, json, daemon } => {
            tap::tap(&port, limit.map_or(usize::MAX, Into::into), rate.into(), json, &daemon)?
        }
        Command::Top { daemon } => top::top(&daemon)?,
        Command::Ui { daemon } => remote::ui(&daemon)?,
        Command::Token { daemon } => remote::token(&daemon)?,
        Command::Plugin(command) => plugin::execute(command)?,
        Command::Schema => print_json(&headgate_compiler::compile::file_schema())?,
        Command::Completions { shell } => help::completions(shell)?,
        Command::ManPages { folder } => help::man_pages(&folder)?,
        Command::PluginWorker => return Ok(headgate_host::serve()),
    }
    Ok(ExitCode::SUCCESS)
}

fn run(mut supervisor: Supervisor, reset: &[String], hold: bool) -> Result<ExitCode, Failure> {
    let _admin = Admin::start(&supervisor.daemon).map_err(Failure::Run)?;
    supervisor.start(reset)?;
    let progress = progress::Progress::show(&supervisor.daemon);
    let ending = supervisor.run(hold);
    if let Some(progress) = progress {
        progress.print_summary();
    }
    Ok(match ending {
        Ending::Clean => ExitCode::SUCCESS,
        Ending::Failed => FAILED.into(),
        Ending::Unhandled => {
            tracing::warn!(
                "some events went to an `err` port that has no link, so the exit status is 3; to keep them \
                and exit with 0, add a sink with `from: NODE.err`"
            );
            UNHANDLED.into()
        }
    })
}
