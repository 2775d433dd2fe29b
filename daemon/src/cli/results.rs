//! `headgate results`: kept events, from a running daemon or straight from a store.

use std::collections::BTreeMap;
use std::path::Path;

use super::arguments::{PortName, ResultsRequest};
use super::client::{Client, only_one};
use super::output::{print_data, print_json};
use crate::admin::export::ExportFile;
use crate::admin::wire::Results;
use headgate_model::expr::unknown;
use headgate_model::node::NodeId;
use headgate_model::plan::written_name;
use headgate_runtime::store::{Store, file_of, pipelines_in};
use headgate_runtime::{Failure, Pages};

pub(super) fn results(request: &ResultsRequest) -> Result<(), Failure> {
    let after = request.after;
    let limit = request.limit.unwrap_or(usize::MAX);
    let all = match &request.data_dir {
        Some(folder) => {
            let pages = from_store(folder, &request.port)?;
            Results::gather(after, limit, |after, limit| Results::after(after, pages(after, limit)?))
                .map_err(Failure::Run)?
        }
        None => {
            let client = Client::new(&request.daemon)?;
            let route = client.port_route(&request.port, "results")?;
            Results::gather(after, limit, |after, limit| client.get(&format!("{route}&after={after}&limit={limit}")))?
        }
    };
    if request.json {
        return print_json(&all);
    }
    ExportFile::new(all, request.format, &request.port.port)
        .map_err(Failure::Run)?
        .try_for_each(|part| print_data(&part))
}

fn from_store(folder: &Path, name: &PortName) -> Result<Pages, Failure> {
    let (node, port) = name.parts();
    let (store, id) = store_with(folder, name.pipeline.as_deref(), node)?;
    let mut ports = store.kept_results(id).map_err(Failure::Run)?;
    match ports.iter().position(|(known, _)| known == port).map(|place| ports.remove(place)) {
        Some((_, kept)) => Ok(Box::new(move |after, limit| Ok(kept.page(after, limit)))),
        None if port == "err" => Ok(Box::new(move |after, limit| store.kept_errors(id, after, limit))),
        None if ports.is_empty() => {
            Err(Failure::Run(format!("`{node}.{port}` keeps no events; give the node `view: true`")))
        }
        None => Err(Failure::Run(unknown("port", port, ports.iter().map(|(known, _)| known.as_str()).chain(["err"])))),
    }
}

fn store_with(folder: &Path, wanted: Option<&str>, node: &str) -> Result<(Store, NodeId), Failure> {
    let mut found = BTreeMap::new();
    let mut known = Vec::new();
    for name in pipelines_in(folder)
        .map_err(Failure::Run)?
        .into_iter()
        .filter(|name| wanted.is_none_or(|wanted| wanted == name))
    {
        let Some(store) = Store::inspect(&file_of(folder, &name)).map_err(Failure::Run)? else { continue };
        let ids = store.node_ids().map_err(Failure::Run)?.ids;
        let own = ids.iter().filter(|((_, known), _)| written_name(known) == node).map(|(_, &id)| id).min();
        if let Some(id) = own {
            found.insert(name, (store, id));
        }
        known.extend(ids.into_keys().map(|(_, name)| written_name(&name).to_owned()));
    }
    let missing = || Failure::Run(unknown("node", node, known.iter().map(String::as_str)));
    let pipeline = if found.is_empty() { Err(missing()) } else { only_one(found.keys().cloned().collect()) };
    found.remove(&pipeline?).ok_or_else(missing)
}
