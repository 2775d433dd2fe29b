//! The commands that query or change a running daemon.

use reqwest::Method;
use serde_json::{Value, json};

use super::address::DaemonAddress;
use super::arguments::{ChangeFlags, Target, WriteFlags, assignment};
use super::client::{Client, encoded, only_one, route_of, with_query};
use super::output::{print, print_json, print_stderr};
use super::table::table;
use crate::admin::wire;
use headgate_model::vars::parse_typed;
use headgate_runtime::Failure;
use headgate_runtime::logging::printable;

pub(super) fn set(assignments: &[String], span: Option<String>, flags: &WriteFlags) -> Result<(), Failure> {
    let target = &flags.target;
    let typed = assignments.iter().map(|text| assignment(text)).collect::<Result<Vec<_>, _>>()?;
    if typed.iter().any(|(name, _)| name == "@time") {
        return Err(Failure::Config(
            "error: `set` takes no `@time`; it always gives the new value a later time than the present value \
             has"
            .into(),
        ));
    }
    let client = Client::new(&target.daemon)?;
    let route = route_for(&client, &typed[0].0, target)?;
    // The variables' present types are fetched only for a number that would print differently, such as `1.50`, which
    // must keep its spelling if the variable holds text.
    let is_respelt =
        |text: &str| text.parse::<serde_json::Number>().is_ok_and(|number| number.to_string().as_str() != text);
    let present: Vec<wire::Variable> =
        if typed.iter().any(|(_, text)| is_respelt(text)) { client.get(&route)? } else { Vec::new() };
    let value = |(name, text): (String, String)| {
        let value = parse_typed(&text, present.iter().find(|known| known.name == name).map(|known| &known.value));
        (name, value)
    };
    let message: Value = typed.into_iter().map(value).collect();
    write(&client, Method::PATCH, &with_query(&route, &[("for", &span)]), message, flags)
}

pub(super) fn unset(names: &[String], flags: &WriteFlags) -> Result<(), Failure> {
    let client = Client::new(&flags.target.daemon)?;
    write(&client, Method::DELETE, &route_for(&client, &names[0], &flags.target)?, names.into(), flags)
}

fn write(client: &Client, method: Method, route: &str, body: Value, flags: &WriteFlags) -> Result<(), Failure> {
    let key = if method == Method::DELETE { "unset" } else { "set" };
    client.call::<()>(
        method,
        &with_query(route, &[("via", &flags.via), ("reason", &flags.change.reason)]),
        Some(&body),
    )?;
    if flags.change.json { print_json(&json!({key: body, "via": flags.via})) } else { Ok(()) }
}

/// The route to the variables of the one pipeline that uses `name`. A write is atomic, so it never goes to several
/// pipelines.
fn route_for(client: &Client, name: &str, target: &Target) -> Result<String, Failure> {
    let node = target.node.as_deref();
    let mut candidates = client.pipelines(target.pipeline.as_deref(), node)?;
    if candidates.len() > 1 {
        let all = client.get::<wire::Pipelines>("pipelines")?.pipelines;
        let used = |pipeline: &wire::Pipeline| {
            let operators = pipeline.operators.iter().filter(|operator| node.is_none_or(|node| operator.node == node));
            operators.flat_map(|operator| operator.variables.clone()).collect::<Vec<_>>()
        };
        let first = name.split(['.', '[']).next().unwrap_or_default();
        candidates = all
            .iter()
            .filter(|pipeline| used(pipeline).iter().any(|name| name == first))
            .map(|pipeline| pipeline.name.clone())
            .collect();
        if candidates.is_empty() {
            let known: std::collections::BTreeSet<_> = all.iter().flat_map(used).collect();
            return Err(Failure::Run(headgate_model::expr::unknown(
                "variable",
                first,
                known.iter().map(String::as_str),
            )));
        }
    }
    Ok(format!("{}/variables?nested=true", route_of(&only_one(candidates)?, node)))
}

pub(super) fn vars(target: &Target, json: bool) -> Result<(), Failure> {
    let client = Client::new(&target.daemon)?;
    let node = target.node.as_deref();
    let mut variables = Vec::new();
    for pipeline in client.pipelines(target.pipeline.as_deref(), node)? {
        variables.extend(client.get::<Vec<wire::Variable>>(&format!("{}/variables", route_of(&pipeline, node)))?);
    }
    if json {
        return print_json(&variables);
    }
    let row = |variable: wire::Variable| {
        let shown = |value: &Value| headgate_data::event::json::excerpt(&value.to_string()).into_owned();
        let wire::Variable { pipeline, node, name, value, time, origin, until, hides } = variable;
        let hides = hides.map(|hidden| format!("hides {} from {}", shown(&hidden.value), hidden.origin));
        let remarks: Vec<_> = until.map(|until| format!("until {until}")).into_iter().chain(hides).collect();
        [pipeline, node, name, shown(&value), origin, time.unwrap_or_default(), remarks.join(", ")]
    };
    print(&table(["PIPELINE", "NODE", "NAME", "VALUE", "ORIGIN", "TIME", ""], variables.into_iter().map(row)))
}

pub(super) fn status(daemon: &DaemonAddress, json: bool) -> Result<(), Failure> {
    let reply = Client::new(daemon)?.get::<wire::Pipelines>("pipelines")?;
    if json {
        return print_json(&reply);
    }
    print(&status_table(&reply.pipelines))?;
    verdict_lines(&reply).iter().try_for_each(|(_, line)| print(&printable(line)))
}

/// What there is to say of the configuration, and of each pipeline.
pub(super) fn verdict_lines(reply: &wire::Pipelines) -> Vec<(wire::Tone, String)> {
    let mut lines = Vec::new();
    if let Some(configuration) = &reply.configuration {
        let differs = if configuration.rolled_back {
            "a rollback holds, so the running configuration differs from the files until they change"
        } else {
            "the running configuration differs from the files"
        };
        lines.extend(
            configuration.refusal.iter().map(|why| (wire::Tone::Bad, format!("the last reload was refused: {why}"))),
        );
        lines.extend(configuration.differs_from_files.then(|| (wire::Tone::Warn, differs.into())));
        lines.extend(
            configuration
                .guarded_until
                .iter()
                .map(|until| (wire::Tone::Calm, format!("a change is guarded until {until}"))),
        );
    }
    for wire::Pipeline { name, verdict, hindrances, .. } in &reply.pipelines {
        let Some(wire::Verdict { tone, title, findings }) = verdict else {
            // A daemon of an earlier release gives only these.
            lines.extend(hindrances.iter().map(|found| (wire::Tone::Bad, format!("{name}: {}", found.message))));
            continue;
        };
        lines.push((*tone, format!("{name}: {}", title.to_lowercase())));
        lines.extend(findings.iter().map(|found| (*tone, format!("{name}: {}", found.message))));
    }
    lines
}

pub(super) fn status_table(pipelines: &[wire::Pipeline]) -> String {
    let row = |pipeline: &wire::Pipeline, operator: &wire::Operator| {
        let wire::Live { status, error, r#in, out, .. } = operator.live.as_ref()?;
        let taken = if r#in.is_empty() { "-".into() } else { r#in.values().sum::<u64>().to_string() };
        let count = |port| out.get(port).copied().unwrap_or(0).to_string();
        let others = out.iter().filter(|&(port, &count)| port != "out" && port != "err" && count > 0);
        let remarks: Vec<_> = others.map(|(port, count)| format!("{port}: {count}")).chain(error.clone()).collect();
        let status = format!("{status:?}").to_lowercase();
        let [pipeline, operator, node] = [&pipeline.name, &operator.name, &operator.node].map(String::clone);
        Some([pipeline, operator, node, status, taken, count("out"), count("err"), remarks.join(", ")])
    };
    let rows = pipelines
        .iter()
        .flat_map(|pipeline| pipeline.operators.iter().filter_map(move |operator| row(pipeline, operator)));
    table(["PIPELINE", "OPERATOR", "NODE", "STATUS", "IN", "OUT", "ERR", ""], rows)
}

pub(super) fn reload(
    daemon: &DaemonAddress,
    request: &wire::ReloadRequest,
    flags: &ChangeFlags,
) -> Result<(), Failure> {
    change(&Client::new(daemon)?, "reload", request, flags)
}

/// Asks for a change of what runs, and prints what has come of it.
pub(super) fn change(
    client: &Client,
    route: &str,
    request: &impl serde::Serialize,
    flags: &ChangeFlags,
) -> Result<(), Failure> {
    let reloaded: wire::Reloaded = client.post(&with_query(route, &[("reason", &flags.reason)]), request)?;
    if flags.json {
        return print_json(&reloaded);
    }
    for warning in &reloaded.warnings {
        print_stderr(&format!("warning: {warning}"));
    }
    match &reloaded.changes[..] {
        [] if reloaded.warnings.iter().any(|warning| warning.starts_with("a rollback holds")) => {
            print("nothing has changed")
        }
        [] => print("nothing to reload: the daemon runs the files as they are"),
        changes => print(&printable(&changes.join("\n"))),
    }
}

pub(super) fn token(daemon: &DaemonAddress) -> Result<(), Failure> {
    print(&Client::new(daemon)?.get::<wire::Token>("token")?.token)
}

pub(super) fn ui(daemon: &DaemonAddress) -> Result<(), Failure> {
    let wire::Token { token, listen, tls } = Client::new(daemon)?.get("token")?;
    let unserved = || {
        Failure::Run(
            "the daemon serves no page; start it with `--listen 127.0.0.1:9640`, or set `daemon.listen`".into(),
        )
    };
    let address = listen.ok_or_else(unserved)?.replace("0.0.0.0:", "127.0.0.1:").replace("[::]:", "[::1]:");
    // A browser does not send what follows `#`, so the token stays out of any proxy's log.
    print(&format!("{}://{address}/#token={}", if tls { "https" } else { "http" }, encoded(&token)))
}
