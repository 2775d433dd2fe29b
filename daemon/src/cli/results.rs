//! `headgate results`: kept events, from a running daemon or straight from a store.

use super::arguments::ResultsRequest;
use super::client::{Client, only_one, route_of};
use super::{print, print_json};
use crate::admin::wire::Results;
use crate::expr::unknown;
use crate::plan::written_name;
use crate::runtime::Failure;
use crate::store::{Store, file_of, pipelines_in};

const PAGE: usize = 1_000;

type Pages = Box<dyn Fn(u64, usize) -> Result<Results, Failure>>;

pub(super) fn results(request: &ResultsRequest) -> Result<(), Failure> {
    let (node, port) = request.port.split_once('.').unwrap_or((&request.port, "out"));
    let read = match &request.data_dir {
        Some(folder) => from_store(folder, request.pipeline.as_deref(), node, port)?,
        None => from_daemon(request, node, port)?,
    };
    let (mut all, mut left) = (read(request.after, 0)?, request.limit.unwrap_or(usize::MAX));
    while let page = read(all.next, left.min(PAGE))?
        && !page.rows.is_empty()
    {
        (all.next, left) = (page.next, left - page.rows.len());
        match request.json {
            true => all.rows.extend(page.rows),
            false => page.rows.iter().try_for_each(|row| print(row.get()))?,
        }
    }
    if request.json { print_json(&all) } else { Ok(()) }
}

fn from_daemon(request: &ResultsRequest, node: &str, port: &str) -> Result<Pages, Failure> {
    let client = Client::new(&request.daemon);
    let pipeline = only_one(client.pipelines(request.pipeline.as_deref(), Some(node))?)?;
    let port = percent_encoding::utf8_percent_encode(port, percent_encoding::NON_ALPHANUMERIC);
    let route = format!("{}/results?port={port}", route_of(&pipeline, Some(node)));
    Ok(Box::new(move |after, limit| client.get(&format!("{route}&after={after}&limit={limit}"))))
}

fn from_store(folder: &std::path::Path, wanted: Option<&str>, node: &str, port: &str) -> Result<Pages, Failure> {
    if port != "err" {
        return Err(Failure::Run(format!("`{node}.{port}` keeps no events; only `err` ports do")));
    }
    let (mut found, mut known) = (std::collections::BTreeMap::new(), Vec::new());
    for name in pipelines_in(folder)
        .map_err(Failure::Run)?
        .into_iter()
        .filter(|name| wanted.is_none_or(|wanted| wanted == name))
    {
        let Some(store) = Store::inspect(&file_of(folder, &name)).map_err(Failure::Run)? else { continue };
        let ids = store.roster().map_err(Failure::Run)?.ids;
        found.extend(
            ids.iter()
                .filter(|((_, known), _)| written_name(known) == node)
                .map(|(_, &id)| id)
                .min()
                .map(|id| (name, (store, id))),
        );
        known.extend(ids.into_keys().map(|(_, name)| written_name(&name).to_owned()));
    }
    let missing = || Failure::Run(unknown("node", node, known.iter().map(String::as_str)));
    let pipeline = if found.is_empty() { Err(missing()) } else { only_one(found.keys().cloned().collect()) };
    let (store, id) = found.remove(&pipeline?).ok_or_else(missing)?;
    Ok(Box::new(move |after, limit| store.kept_errors(id, after, limit).map(Results::of_errors).map_err(Failure::Run)))
}
