//! The daemon's own options, layered: the file's `daemon` section, then `HEADGATE_*` variables, then flags.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::Configuration;
use headgate_connectors::net::TlsOptions;
use headgate_model::node::{FilePath, Size, Span, schema_of};
use headgate_model::plan::Diagnostics;
use headgate_model::vars::{Binder, SecretOrigin, Secrets, Spot, Tree};

/// These options are lists or maps, which no flag or `HEADGATE_` variable can give.
const FILE_ONLY: [&str; 3] = ["not_secret", "tls", "tokens"];

#[derive(Deserialize, JsonSchema)]
#[schemars(extend("x-fixed" = true))]
pub struct DaemonOptions {
    /// The address for metrics and the API. Default: no TCP listener.
    listen: Option<String>,
    /// The Unix socket that commands use.
    socket: Option<FilePath>,
    /// Where checkpoints are kept. Default: $STATE_DIRECTORY, else nothing is kept.
    data_dir: Option<FilePath>,
    /// Where plugins are found by name.
    plugin_dir: Option<FilePath>,
    /// Threads that decode and run stateless operators. Default: one for each core.
    #[schemars(range(min = 1, max = 256))]
    workers: Option<usize>,
    /// The time between checkpoints. Default: 1s.
    checkpoint_interval: Option<Span>,
    /// The memory for the keyed state of all operators. Past it, keys move to disk. Default: 1GiB.
    state_memory: Option<Size>,
    /// The longest drain. Default: 30s.
    shutdown_timeout: Option<Span>,
    /// How log lines are written.
    log_format: Option<LogFormat>,
    /// `full` shows descriptions in logs and `explain`.
    operator_names: Option<NameStyle>,
    /// `cascading` describes a stage on one line.
    descriptions: Option<DescriptionStyle>,
    /// The bearer token for the API over TCP. Generated unless set.
    token: Option<String>,
    /// References whose values are not masked in logs, errors and replies, such as `env:REGION` or `file:zone.txt`.
    not_secret: Option<Vec<String>>,
    /// Further tokens, each under the name by which the history knows its user.
    tokens: Option<BTreeMap<String, NamedToken>>,
    /// Serves `listen` over TLS.
    tls: Option<TlsOptions>,
    /// Reloads when a file changes. Default: true.
    watch: Option<bool>,
    /// Watches every reload and plugin swap for this long, and takes it back if it makes things worse.
    guard: Option<Span>,
}

#[derive(Clone, Deserialize, JsonSchema, PartialEq)]
pub struct NamedToken {
    /// The bearer token.
    pub token: String,
    /// `read` allows the GET routes only.
    pub access: Access,
}

#[derive(Clone, Copy, Deserialize, JsonSchema, PartialEq)]
#[serde(rename_all = "lowercase")]
pub enum Access {
    Read,
    Write,
}

#[derive(Clone, Copy, Default, Deserialize, JsonSchema, PartialEq)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

#[derive(Clone, Copy, Default, Deserialize, JsonSchema, PartialEq)]
#[serde(rename_all = "lowercase")]
pub enum NameStyle {
    #[default]
    Compact,
    Full,
}

#[derive(Clone, Copy, Default, Deserialize, JsonSchema, PartialEq)]
#[serde(rename_all = "lowercase")]
pub enum DescriptionStyle {
    #[default]
    Tree,
    Cascading,
}

#[derive(Clone, PartialEq)]
pub struct Settings {
    pub listen: Option<String>,
    pub socket: Option<PathBuf>,
    pub data_dir: Option<PathBuf>,
    pub plugin_dir: Option<PathBuf>,
    pub workers: usize,
    pub checkpoint_interval: Duration,
    pub state_memory: usize,
    pub shutdown_timeout: Duration,
    pub log_format: LogFormat,
    pub operator_names: NameStyle,
    pub descriptions: DescriptionStyle,
    pub token: Option<String>,
    pub not_secret: Vec<SecretOrigin>,
    pub tokens: BTreeMap<String, NamedToken>,
    /// With the folder that its paths start from.
    pub tls: Option<(TlsOptions, PathBuf)>,
    pub watch: bool,
    pub guard: Option<Duration>,
}

impl Settings {
    /// Resets in `new` the options that only a restart can change, and returns the names of those that differed.
    pub fn revert_restart_only(&self, new: &mut Settings) -> Vec<&'static str> {
        fn undo<T: Clone + PartialEq>(old: &T, new: &mut T) -> bool {
            std::mem::replace(new, old.clone()) != *old
        }
        let differences = [
            ("listen", undo(&self.listen, &mut new.listen)),
            ("socket", undo(&self.socket, &mut new.socket)),
            ("data_dir", undo(&self.data_dir, &mut new.data_dir)),
            ("workers", undo(&self.workers, &mut new.workers)),
            ("log_format", undo(&self.log_format, &mut new.log_format)),
            ("token", undo(&self.token, &mut new.token)),
            ("tls", undo(&self.tls, &mut new.tls)),
        ];
        differences.into_iter().filter(|&(_, differs)| differs).map(|(name, _)| name).collect()
    }
}

impl Configuration {
    /// Errors in the file go to `diagnostics`. An error in the environment or in `flags` is returned.
    pub fn settings(&self, flags: &[(&str, String)], diagnostics: &mut Diagnostics) -> Result<Settings, String> {
        let schema = schema_of::<DaemonOptions>();
        let mut file = Map::new();
        if let Some(section) = &self.daemon {
            let mut binder = Binder::new(&|_| None, &section.secrets);
            let bound = binder.bind(&section.tree, "daemon", &schema);
            diagnostics.problems(&section.text, binder.problems);
            file = bound.as_object().cloned().unwrap_or_default();
            anchor_paths(&mut file, &schema, &section.folder);
        }
        let (nested, file): (Map<_, _>, Map<_, _>) =
            file.into_iter().partition(|(name, _)| FILE_ONLY.contains(&name.as_str()));
        // The `config` crate converts types loosely, so it only layers the values as text, and the binder converts the
        // result.
        let layered = || {
            let mut layers = ::config::Config::builder().add_source(
                ::config::Environment::with_prefix("HEADGATE").source(Some(environment())).ignore_empty(true),
            );
            let state_directory =
                std::env::var("STATE_DIRECTORY").ok().and_then(|list| list.split(':').next().map(str::to_owned));
            let lowest =
                state_directory.filter(|path| !path.is_empty()).map(|path| ("data_dir".to_owned(), Value::from(path)));
            for (name, value) in lowest.into_iter().chain(file).filter(|(_, value)| !value.is_null()) {
                layers = layers.set_default(name, value.as_str().map_or(value.to_string(), Into::into))?;
            }
            for (name, value) in flags {
                layers = layers.set_override(name, value.as_str())?;
            }
            layers.build()?.try_deserialize::<Map<String, Value>>()
        };
        let mut layered = layered().map_err(|error: ::config::ConfigError| error.to_string())?;
        layered.retain(|name, _| schema["properties"].get(name).is_some() && !FILE_ONLY.contains(&name.as_str()));
        anchor_paths(&mut layered, &schema, &std::env::current_dir().unwrap_or_default());
        // These values are already bound, so `$` is escaped to keep the binder from expanding it.
        for value in layered.values_mut() {
            *value = value.as_str().unwrap_or_default().replace('$', "$$").into();
        }
        let no_secrets = Secrets::default();
        let mut binder = Binder::new(&|_| None, &no_secrets);
        let mut bound = binder.bind(&Tree::of(&layered.into(), Spot::default()), "", &schema);
        if let Some(problem) = binder.problems.first() {
            return Err(format!("in a flag or HEADGATE_ variable, {}", problem.message));
        }
        for (name, value) in nested {
            bound[name] = value;
        }
        let options = DaemonOptions::deserialize(bound).map_err(|error| error.to_string())?;
        let path = |path: Option<FilePath>| path.map(|path| PathBuf::from(path.0));
        if options.token.as_deref() == Some("") {
            return Err("`token` is empty; leave it out to have one generated".into());
        }
        if options.checkpoint_interval.is_some_and(|interval| interval.0 < Duration::from_millis(1)) {
            return Err("`checkpoint_interval` must be at least 1ms".into());
        }
        if options.state_memory.is_some_and(|size| size.0 < 1 << 20) {
            return Err("`state_memory` must be at least 1MiB".into());
        }
        let folder = self.daemon.as_ref().map_or(Path::new(""), |section| &section.folder);
        let not_secret = (options.not_secret.iter().flatten().map(|name| SecretOrigin::of(name, folder)))
            .collect::<Option<_>>()
            .ok_or("`not_secret` lists references without their `${` and `}`, such as `env:REGION`")?;
        let tokens = options.tokens.unwrap_or_default();
        let mut seen = Vec::from_iter(&options.token);
        for (name, NamedToken { token, .. }) in &tokens {
            if token.is_empty() || seen.contains(&token) {
                return Err(format!("`tokens.{name}.token` is empty, or the same as another token"));
            }
            seen.push(token);
        }
        if let Some(tls) = &options.tls {
            tls.clone().server_in(folder).map_err(|_| "`tls` needs `cert` and `key`")?;
        }
        Ok(Settings {
            tokens,
            tls: options.tls.map(|tls| (tls, folder.into())),
            watch: options.watch.unwrap_or(true),
            guard: options.guard.map(|guard| guard.0).filter(|guard| !guard.is_zero()),
            listen: options.listen,
            socket: path(options.socket),
            data_dir: path(options.data_dir),
            plugin_dir: path(options.plugin_dir),
            workers: options.workers.unwrap_or_else(|| std::thread::available_parallelism().map_or(1, usize::from)),
            checkpoint_interval: Span::or(options.checkpoint_interval, Duration::from_secs(1)),
            state_memory: Size::or(options.state_memory, 1 << 30),
            shutdown_timeout: Span::or(options.shutdown_timeout, Duration::from_secs(30)),
            log_format: options.log_format.unwrap_or_default(),
            operator_names: options.operator_names.unwrap_or_default(),
            descriptions: options.descriptions.unwrap_or_default(),
            token: options.token,
            not_secret,
        })
    }
}

/// The environment, without any variable that is not UTF-8, on which `std::env::vars` would panic.
fn environment() -> ::config::Map<String, String> {
    std::env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
        .collect()
}

fn anchor_paths(options: &mut Map<String, Value>, schema: &Value, folder: &Path) {
    for (_, value) in options.iter_mut().filter(|(name, _)| schema["properties"][name.as_str()]["format"] == "path") {
        if let Some(path) = value.as_str() {
            *value = folder.join(path).to_string_lossy().into();
        }
    }
}
