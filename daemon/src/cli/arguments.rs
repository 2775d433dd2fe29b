//! The commands and their flags.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueEnum};

use super::address::DaemonAddress;
use crate::admin::export;
use headgate_runtime::{Failure, Inputs};

const EXIT_STATUSES: &str = "The exit status is 0 for success; 1 for a failed run or a refused request; 2 for bad \
    usage or configuration; 3 when all input was read, but some events failed and went to an `err` port that no node \
    reads.";

/// A streaming pipeline daemon that you change while it runs.
#[derive(Parser)]
#[command(name = "headgate", version, after_long_help = EXIT_STATUSES)]
pub(super) struct Arguments {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub(super) enum Command {
    /// Run pipelines until all their sources have ended
    Run {
        #[command(flatten)]
        files: Files,
        /// Serve metrics, the API and the web page on this address
        #[arg(long, value_name = "HOST:PORT")]
        listen: Option<String>,
        /// Take commands on this Unix socket
        #[arg(long, value_name = "PATH")]
        socket: Option<String>,
        /// Threads that decode and run stateless operators [default: one for each core]
        #[arg(long, value_name = "COUNT")]
        workers: Option<String>,
        /// Keep serving after all sources have ended
        #[arg(long)]
        hold: bool,
        /// Start this node without its stored state or position
        #[arg(long, value_name = "[PIPELINE/]NODE")]
        reset_state: Vec<String>,
    },
    /// Check pipelines without running them or using the network
    Check {
        #[command(flatten)]
        files: Files,
        /// Fail on warnings too
        #[arg(long)]
        deny_warnings: bool,
        /// Accept `${env:…}` and `${file:…}` that have no value on this machine. For nodes that use them, check only
        /// the names and types of the options
        #[arg(long)]
        without_secrets: bool,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Run the `tests` of pipeline files, on a virtual clock and with no connectors
    Test {
        #[command(flatten)]
        files: Files,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Show the stages and operators of pipelines
    Explain {
        #[command(flatten)]
        files: Files,
        /// How to show them [default: tree, or the daemon option `descriptions`]
        #[arg(long)]
        format: Option<Format>,
        /// The same as `--format json`
        #[arg(long, conflicts_with = "format")]
        json: bool,
    },
    /// Print a pipeline as SQL
    Export {
        #[command(flatten)]
        files: Files,
        /// The system that will run the SQL
        #[arg(long, default_value = "headgate")]
        dialect: Dialect,
        /// For Flink: JSON lines that show a source's columns [default: a file source's first file]
        #[arg(long, value_name = "NODE=FILE")]
        sample: Vec<String>,
    },
    /// Print the pipeline file that does what a Vector configuration does
    Import {
        /// A Vector configuration in YAML, TOML or JSON
        file: PathBuf,
    },
    /// Set variables in the running daemon. If one value is refused, none is set
    Set {
        /// Each value is read as JSON, or as a string if it is not JSON. `limits.acme=5` changes one key of an object
        #[arg(required = true, value_name = "NAME=VALUE")]
        assignments: Vec<String>,
        /// Keep the new values only for this long, such as `15m`, and then return to the previous values
        #[arg(long = "for", value_name = "DURATION", value_parser = duration)]
        span: Option<String>,
        #[command(flatten)]
        write: WriteFlags,
    },
    /// Return variables to their defaults
    Unset {
        /// The variables
        #[arg(required = true, value_name = "NAME")]
        names: Vec<String>,
        #[command(flatten)]
        write: WriteFlags,
    },
    /// List each node's variables, with when and where they were written
    Vars {
        #[command(flatten)]
        target: Target,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Show each operator's status and counts
    Status {
        #[command(flatten)]
        daemon: DaemonAddress,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Apply the configuration and plugin files as they are now, and wait for the outcome
    Reload {
        #[command(flatten)]
        daemon: DaemonAddress,
        /// Allow the reload to delete this node's state or position, or its undelivered events if the node is removed
        #[arg(long, value_name = "[PIPELINE/]NODE")]
        reset_state: Vec<String>,
        /// Watch the changed nodes for this long, such as `1m`, and roll back if they send more events to `err` or fail
        #[arg(long, value_name = "DURATION", value_parser = duration)]
        guard: Option<String>,
        #[command(flatten)]
        change: ChangeFlags,
    },
    #[command(flatten)]
    Change(ChangeCommand),
    /// Print the kept events of a node with `view: true`, or of an `err` port, oldest first
    Results(ResultsRequest),
    /// Print events as they leave a port, without slowing the pipeline
    Tap {
        #[command(flatten)]
        port: PortName,
        /// End after this many
        #[arg(long, value_name = "COUNT")]
        limit: Option<NonZeroUsize>,
        /// The most events a second; the rest are skipped and counted
        #[arg(long, value_name = "COUNT", default_value = "1000")]
        rate: NonZeroUsize,
        /// Print each sample as one JSON object with `rows` and `skipped`
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        daemon: DaemonAddress,
    },
    /// Watch each operator's rates, live
    Top {
        #[command(flatten)]
        daemon: DaemonAddress,
    },
    /// Print the address of the web page, with its token
    Ui {
        #[command(flatten)]
        daemon: DaemonAddress,
    },
    /// Print the bearer token of the API over TCP
    Token {
        #[command(flatten)]
        daemon: DaemonAddress,
    },
    /// Create, check, list and roll back plugins
    #[command(subcommand)]
    Plugin(PluginCommand),
    /// Print the JSON Schema of a pipeline file, for editors
    Schema,
    /// Print a script that completes commands and flags
    Completions { shell: clap_complete::Shell },
    /// Write the manual pages into a folder, for a package
    #[command(hide = true)]
    ManPages { folder: PathBuf },
    #[command(name = headgate_host::WORKER_COMMAND, hide = true)]
    PluginWorker,
}

#[derive(Subcommand)]
pub(super) enum PluginCommand {
    /// Make a folder with a plugin, its test, a pipeline that runs it, and a copy of the SDK
    New {
        /// The name of the plugin and its folder: lower-case letters, digits, `_` and `-`
        name: String,
        /// The language to write it in
        #[arg(long)]
        lang: Language,
        /// What it does in a pipeline
        #[arg(long, default_value = "operator")]
        role: PluginRole,
    },
    /// Load a plugin in a child process, print its manifest, and try its hooks
    Check {
        /// A shared library or a Python file
        file: PathBuf,
        /// The plugin's options, as a JSON object
        #[arg(long, value_name = "JSON")]
        options: Option<String>,
        /// JSON lines to send to each input port [default: three small events]
        #[arg(long, value_name = "FILE")]
        events: Option<PathBuf>,
        /// The interpreter of a Python plugin [default: python3]
        #[arg(long, value_name = "PATH")]
        python: Option<String>,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// List the plugins that the daemon runs, with any swap that failed
    List {
        #[command(flatten)]
        daemon: DaemonAddress,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Run the plugin's previous version, until its file changes again or the daemon restarts
    Rollback {
        /// The plugin's name, as `plugin list` shows it
        name: String,
        #[command(flatten)]
        daemon: DaemonAddress,
        #[command(flatten)]
        change: ChangeFlags,
    },
}

#[derive(Subcommand)]
pub(super) enum ChangeCommand {
    /// List who has changed what, newest first
    History {
        /// Print at most this many [default: 50, and all with `--json`]
        #[arg(long, value_name = "COUNT")]
        limit: Option<usize>,
        #[command(flatten)]
        daemon: DaemonAddress,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Show what a reload with this file would add, remove and edit, and which state it would keep
    Diff {
        /// The new version of a pipeline's file
        file: PathBuf,
        #[command(flatten)]
        beside: CompareFlags,
    },
    /// Try an edited pipeline or plugin beside the live one, on a copy of its state, and report how the output differs
    Shadow(ShadowRequest),
    /// Run the configuration from before the last reload, until the files change
    Rollback {
        /// The number of a change in `headgate history`; go back to before that change [default: the last reload]
        number: Option<u64>,
        /// Allow this node's state to be deleted, if the state does not fit the earlier configuration
        #[arg(long, value_name = "[PIPELINE/]NODE")]
        reset_state: Vec<String>,
        #[command(flatten)]
        daemon: DaemonAddress,
        #[command(flatten)]
        change: ChangeFlags,
    },
    /// Send the kept events of an `err` port through their node again
    Replay {
        /// The port
        #[arg(value_name = "NODE.err")]
        port: String,
        /// The node's pipeline, if several pipelines have a node with this name
        #[arg(long)]
        pipeline: Option<String>,
        #[command(flatten)]
        daemon: DaemonAddress,
        #[command(flatten)]
        change: ChangeFlags,
    },
    /// Move a source to the beginning or the end of its input, or a Kafka source to a time
    Rewind {
        /// The source's name
        source: String,
        /// `beginning`, `end`, or a time such as 2026-01-31T10:00:00Z
        #[arg(long, value_name = "PLACE")]
        to: String,
        /// Let this node start without its state, so that it does not count events twice
        #[arg(long, value_name = "NODE")]
        reset_state: Vec<String>,
        /// The source's pipeline, if several pipelines have a source with this name
        #[arg(long)]
        pipeline: Option<String>,
        #[command(flatten)]
        daemon: DaemonAddress,
        #[command(flatten)]
        change: ChangeFlags,
    },
    /// Copy the running daemon's stored data (state, positions, variables, buffers and history) to a file
    Backup {
        /// A tar file, which is replaced if it exists
        file: PathBuf,
        #[command(flatten)]
        daemon: DaemonAddress,
        #[command(flatten)]
        change: ChangeFlags,
    },
    /// Replace the stored data of a stopped daemon with the data in a backup
    Restore {
        /// A file that `headgate backup` has written
        file: PathBuf,
        /// The daemon's `data_dir`
        #[arg(long, value_name = "FOLDER", env = "HEADGATE_DATA_DIR")]
        data_dir: PathBuf,
        #[command(flatten)]
        change: ChangeFlags,
    },
}

#[derive(Args)]
pub(super) struct ShadowRequest {
    /// The new version of a pipeline's file
    #[arg(required_unless_present = "plugin")]
    pub file: Option<PathBuf>,
    /// Run this file in place of the plugin with this name
    #[arg(long, value_name = "NAME=FILE")]
    pub plugin: Vec<String>,
    /// End after this long
    #[arg(long = "for", value_name = "DURATION", value_parser = duration, default_value = "30s")]
    pub span: String,
    /// End sooner, after this many events
    #[arg(long, value_name = "COUNT")]
    pub events: Option<NonZeroUsize>,
    /// Leave this field out of the comparison
    #[arg(long, value_name = "FIELD")]
    pub ignore: Vec<String>,
    #[command(flatten)]
    pub beside: CompareFlags,
}

#[derive(Args)]
pub(super) struct CompareFlags {
    /// The running pipeline to compare with [default: the pipeline with the same name, or the only pipeline]
    #[arg(long)]
    pub pipeline: Option<String>,
    #[command(flatten)]
    pub daemon: DaemonAddress,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub(super) struct ChangeFlags {
    /// The reason for this change, which `headgate history` shows
    #[arg(long, value_name = "TEXT")]
    pub reason: Option<String>,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub(super) struct WriteFlags {
    /// Send the change to the topic of this Kafka control source, so that every daemon that reads the topic applies it
    #[arg(long, value_name = "SOURCE", conflicts_with = "node")]
    pub via: Option<String>,
    #[command(flatten)]
    pub target: Target,
    #[command(flatten)]
    pub change: ChangeFlags,
}

fn duration(text: &str) -> Result<String, &'static str> {
    let span = headgate_model::vars::parse_duration(text).filter(|span| !span.is_zero());
    span.map(|_| text.into()).ok_or("expected a duration such as 30s or 15m")
}

#[derive(Clone, Copy, ValueEnum)]
pub(super) enum Language {
    Rust,
    C,
    Python,
}

#[derive(Clone, Copy, ValueEnum)]
pub(super) enum PluginRole {
    Operator,
    Source,
    Sink,
    Codec,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(super) enum Format {
    Tree,
    Cascading,
    Json,
    Dot,
}

#[derive(Clone, Copy, ValueEnum)]
pub(super) enum Dialect {
    Headgate,
    Flink,
}

#[derive(Args)]
pub(super) struct Files {
    /// Pipeline files, or folders of them
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Set a variable's default. The value is read as JSON, or as a string if it is not JSON
    #[arg(long, value_name = "NAME=VALUE")]
    set: Vec<String>,
    /// The folder of the stores, where `run` keeps checkpoints. `test` never reads it [default: $STATE_DIRECTORY, else nothing is kept]
    #[arg(long, value_name = "FOLDER")]
    data_dir: Option<String>,
    /// Find plugins by name here [default: `plugins` beside each file]
    #[arg(long, value_name = "FOLDER")]
    plugin_dir: Option<String>,
}

#[derive(Args)]
pub(super) struct Target {
    /// Only this pipeline
    #[arg(long)]
    pub pipeline: Option<String>,
    /// Only this node
    #[arg(long)]
    pub node: Option<String>,
    #[command(flatten)]
    pub daemon: DaemonAddress,
}

#[derive(Args)]
pub(super) struct PortName {
    /// The node and its port, such as `parse.err`. A node's name alone means its `out` port
    #[arg(value_name = "NODE.PORT")]
    pub port: String,
    /// The node's pipeline, if several pipelines have a node with this name
    #[arg(long)]
    pub pipeline: Option<String>,
}

impl PortName {
    pub fn parts(&self) -> (&str, &str) {
        self.port.split_once('.').unwrap_or((&self.port, "out"))
    }
}

#[derive(Args)]
pub(super) struct ResultsRequest {
    #[command(flatten)]
    pub port: PortName,
    /// How to print them
    #[arg(long, default_value = "jsonl", conflicts_with = "json")]
    pub format: export::Format,
    /// Print at most this many
    #[arg(long, value_name = "COUNT")]
    pub limit: Option<usize>,
    /// Start after the event with this number
    #[arg(long, value_name = "NUMBER", default_value_t = 0)]
    pub after: u64,
    /// Read the events from this `data_dir`, with or without a running daemon
    #[arg(long, value_name = "FOLDER")]
    pub data_dir: Option<PathBuf>,
    /// Print one JSON object with `rows` and `next`, in place of JSON lines
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub daemon: DaemonAddress,
}

pub(super) fn assignment(text: &str) -> Result<(String, String), Failure> {
    let usage = || Failure::Config(format!("error: expected NAME=VALUE, found `{text}`"));
    let (name, value) = text.split_once('=').filter(|(name, _)| !name.is_empty()).ok_or_else(usage)?;
    Ok((name.into(), value.into()))
}

impl Files {
    pub fn into_inputs(self) -> Result<Inputs, Failure> {
        let flags = [("data_dir", self.data_dir), ("plugin_dir", self.plugin_dir)];
        Ok(Inputs {
            paths: self.paths,
            embedded: None,
            allows_missing_secrets: false,
            flags: flags.into_iter().filter_map(|(name, value)| Some((name, value?))).collect(),
            overrides: self.set.iter().map(|text| assignment(text)).collect::<Result<_, _>>()?,
        })
    }
}
