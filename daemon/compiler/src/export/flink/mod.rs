//! A pipeline as a script for Apache Flink's SQL client: a table for each connector, and a view for each operator.

mod connectors;
mod joins;
mod terms;
mod types;
mod views;

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;

use serde_json::Value;
use terms::typed;
use types::{Type, name};
use views::{RECORD, ROWTIME, Relation, interval};

use headgate_data::event::time::{self, Micros};
use headgate_data::event::{ERR, OUT, Path};
use headgate_engine::{Graph, GraphNode};
use headgate_model::expr::{Parsed, Term, unknown};
use headgate_model::node::Port;
use headgate_model::plan::{Plan, Role};
use headgate_model::vars::parse_duration;
use headgate_operators::sql::step::{Aggregation, Calc, Projection, SqlExpr, Step, WindowKind};
use headgate_operators::sql::text::{string, with};
use headgate_operators::sql::{Query, time_bounds};

/// The SQL for a source's event time, and its lateness. There is no lateness if windows stay open until the input ends.
type EventTime = (String, Option<Micros>);

struct Script<'a> {
    plan: &'a Plan,
    graph: &'a Graph,
    samples: &'a BTreeMap<String, PathBuf>,
    is_batch: bool,
    /// By the source's index.
    event_times: BTreeMap<usize, EventTime>,
    idle_timeout: Option<Micros>,
    /// By node and port.
    relations: HashMap<(usize, usize), Relation>,
    statements: Vec<String>,
    inserts: Vec<String>,
}

fn step_of(node: &GraphNode) -> Option<&Step> {
    node.unbound.spec.code.as_ref()?.compiled.as_ref()?.downcast_ref::<Query>().map(Query::step)
}

/// `samples` maps a source's name to a file of JSON lines with examples of its events.
pub fn to_flink(plan: &Plan, graph: &Graph, samples: &BTreeMap<String, PathBuf>) -> Result<String, String> {
    if let Some(table) = graph.nodes.iter().find(|node| node.is_table()) {
        return Err(format!("Flink cannot express the lookup table `{}`", table.config_name()));
    }
    let sources = || graph.nodes.iter().filter(|node| node.role() == Role::Source).map(GraphNode::config_name);
    if let Some(stray) = samples.keys().find(|name| !sources().any(|source| source == *name)) {
        return Err(format!("--sample: {}", unknown("source", stray, sources())));
    }
    // Only streaming mode has sessions.
    let is_session = |step: &Step| matches!(step, Step::Global(Aggregation { window: Some(window), .. }) if window.kind == WindowKind::Session);
    let is_batch = graph.is_finite() && !graph.nodes.iter().filter_map(step_of).any(is_session);
    let mut script = Script {
        plan,
        graph,
        samples,
        is_batch,
        event_times: BTreeMap::new(),
        idle_timeout: None,
        relations: HashMap::new(),
        statements: Vec::new(),
        inserts: Vec::new(),
    };
    // The first pass finds the time that each source's table must declare.
    for _ in 0..2 {
        script.statements.clear();
        script.inserts.clear();
        for &index in &graph.order {
            script.node(index).map_err(|why| {
                format!("Flink cannot express the node `{}`: {why}", graph.nodes[index].config_name())
            })?;
        }
    }
    if script.inserts.is_empty() {
        return Err("Flink runs only a pipeline that has a sink".into());
    }
    let mut settings = vec![
        ("pipeline.name", graph.name.clone()),
        ("execution.runtime-mode", if is_batch { "batch" } else { "streaming" }.into()),
        ("table.local-time-zone", "UTC".into()),
    ];
    if !is_batch {
        settings.push(("execution.checkpointing.interval", "10s".into()));
    }
    if let Some(timeout) = script.idle_timeout {
        settings.push(("table.exec.source.idle-timeout", format!("{}ms", timeout / time::MILLISECOND)));
    }
    let settings = settings.iter().map(|(key, value)| format!("SET {} = {};", string(key), string(value)));
    let inserts = format!("EXECUTE STATEMENT SET\nBEGIN\n{}\nEND;", script.inserts.join("\n"));
    Ok(settings.chain(script.statements).chain([inserts]).collect::<Vec<_>>().join("\n\n"))
}

fn bind(node: &GraphNode, term: &mut Term) -> Result<(), String> {
    let defaults = &node.unbound.spec.defaults;
    if let Some(name) =
        node.unbound.uses.keys().find(|name| defaults.get(*name).is_some_and(|default| default.shown != default.value))
    {
        return Err(format!("${name} is a secret, which an export never shows; give a value with `--set`"));
    }
    term.bind(&|name| defaults.get(name).map(|default| default.value.clone()))
}

fn formula(node: &GraphNode, text: &Value) -> Result<SqlExpr, String> {
    let text = text.as_str().unwrap_or_default();
    let mut term = Parsed::new(text)?.bind(&|_| None)?.into_term();
    bind(node, &mut term).map(|()| SqlExpr { term, text: text.into() })
}

impl Script<'_> {
    fn table(&mut self, table: &str, columns: Vec<String>, options: connectors::Options) {
        let options = with(options.iter().map(|(key, value)| format!("{} = {}", string(key), string(value))));
        self.statements.push(format!(
            "CREATE TEMPORARY TABLE {} (\n  {}\n){options};",
            name(table),
            columns.join(",\n  ")
        ));
    }

    /// Creates a view of the query, and returns the relation that reads the view.
    fn view(&mut self, node: &GraphNode, part: &str, query: Relation) -> Relation {
        let own = name(&format!("{} {}{}{part}", node.config_name(), node.id, if part.is_empty() { "" } else { " " }));
        self.statements.push(format!("CREATE TEMPORARY VIEW {own} AS\n{};", query.sql));
        Relation { sql: own, ..query }
    }

    fn input(&mut self, index: usize, input: usize) -> Result<Relation, String> {
        let graph = self.graph;
        let mut sides = Vec::new();
        for (from, feeder) in graph.nodes.iter().enumerate() {
            for port in (0..feeder.links.len())
                .filter(|&port| feeder.links[port].iter().any(|target| target.data() == Some((index, input))))
            {
                let missing = || {
                    format!(
                        "it reads `{}.{}`, and Flink has no such port",
                        feeder.config_name(),
                        feeder.outputs[port].name
                    )
                };
                sides.push(self.relations.get(&(from, port)).ok_or_else(missing)?.clone());
            }
        }
        if sides.len() == 1 {
            Ok(sides.remove(0))
        } else {
            Ok(self.view(
                &graph.nodes[index],
                &graph.nodes[index].unbound.shape.inputs[input].replace("in", "input"),
                Relation::union(&sides)?,
            ))
        }
    }

    fn node(&mut self, index: usize) -> Result<(), String> {
        let node = &self.graph.nodes[index];
        let written = self.plan.nodes.iter().find(|written| written.name == node.config_name());
        let kind = written.and_then(|written| written.kind.as_ref()).map_or("", |(kind, _)| kind);
        if !node.controls.is_empty() {
            return Err("Flink has no control ports".into());
        } else if node.outputs.iter().flat_map(Port::columns).any(|(_, kind)| ["decimal", "date"].contains(&kind)) {
            return Err(terms::NO_EXACT_TYPES.into());
        } else if node.role() == Role::Source {
            return self.source(index, kind);
        }
        let is_exported =
            node.role() == Role::Sink || step_of(node).is_some() || ["filter", "map", "route"].contains(&kind);
        if !is_exported {
            let kind = if kind == "sql" { "table function" } else { kind };
            return Err(format!("Flink has no `{kind}`; `filter`, `map`, `route` and `sql` are exported"));
        }
        let input = self.input(index, 0)?;
        let options = connectors::options_of(node, false)?;
        let outputs = match (step_of(node), kind) {
            _ if node.role() == Role::Sink => return self.sink(node, kind, &input),
            (Some(Step::Local(_) | Step::Union), _) if !node.outputs[OUT].has_schema() => {
                self.relations.insert((index, OUT), input);
                return Ok(());
            }
            (Some(step), _) => vec![(OUT, self.step(index, step.clone(), &input, &options)?)],
            (_, "map") => vec![(OUT, input.calc(&map(node, &options)?)?)],
            _ => route(node, &options, &input)?,
        };
        for (port, query) in outputs.into_iter().filter(|(port, _)| !node.links[*port].is_empty()) {
            let query = conform(node, port, query)?;
            let view = self.view(node, if port == OUT { "" } else { &node.outputs[port].name }, query);
            self.relations.insert((index, port), view);
        }
        Ok(())
    }

    fn source(&mut self, index: usize, kind: &str) -> Result<(), String> {
        let node = &self.graph.nodes[index];
        let mut options = connectors::source(node, kind)?;
        let (columns, guessed) = connectors::columns(node, kind, self.samples.get(node.config_name()))?;
        let read_as = |column, kind: &Type| if guessed.contains(column) { Type::Text.sql() } else { kind.sql() };
        let mut listed: Vec<_> =
            columns.iter().map(|(column, kind)| format!("{} {}", name(column), read_as(column, kind))).collect();
        let is_kafka_sink = |other: &GraphNode| other.unbound.spec.kind.title() == "KafkaSink";
        let has_record = kind == "kafka" && self.graph.nodes.iter().any(is_kafka_sink);
        if has_record {
            add_record(&mut listed, &mut options);
        }
        if let Some((time, lateness)) = self.event_times.get(&index) {
            let watermark = lateness.map_or(Ok("TO_TIMESTAMP_LTZ(0, 3)".into()), |lateness| {
                interval(lateness).map(|lateness| format!("{ROWTIME} - {lateness}"))
            })?;
            listed.extend([
                format!("{ROWTIME} AS TO_TIMESTAMP_LTZ({time}, 3)"),
                format!("WATERMARK FOR {ROWTIME} AS {watermark}"),
            ]);
        }
        self.table(node.config_name(), listed, options);
        // Flink would cut the fraction off a number in a BIGINT column. This cast fails the job instead.
        let value = |column: &String| {
            if guessed.contains(column) {
                format!("CAST(REPLACE({}, '.', ' is no integer: .') AS BIGINT)", name(column))
            } else {
                name(column)
            }
        };
        let column = |(column, kind): (String, Type)| {
            (column.clone(), (kind.clone(), vec![(index, typed(kind, value(&column)))]))
        };
        let (columns, has_rowtime) = (columns.into_iter().map(column).collect(), self.event_times.contains_key(&index));
        let mut rows = Relation { sql: name(node.config_name()), columns, has_rowtime, has_record, updates: false };
        if !guessed.is_empty() {
            let values = rows.columns.keys().map(|column| (value(column), name(column)));
            let list = views::aliased(values.chain(rows.carried().map(|column| (column.into(), column.into()))));
            rows = self.view(node, "", Relation { sql: format!("SELECT {list}\nFROM {}", rows.sql), ..rows });
        }
        self.relations.insert((index, OUT), rows);
        Ok(())
    }

    fn sink(&mut self, node: &GraphNode, kind: &str, input: &Relation) -> Result<(), String> {
        let columns = input.columns.iter().map(|(column, (kind, _))| format!("{} {}", name(column), kind.sql()));
        let (mut listed, mut options) = (columns.collect(), connectors::sink(node, kind, input.updates)?);
        let mut columns: Vec<_> = input.columns.keys().map(|column| name(column)).collect();
        if kind == "kafka" && input.has_record {
            add_record(&mut listed, &mut options);
            columns.extend(RECORD.map(|(column, _)| column.into()));
        }
        self.table(node.config_name(), listed, options);
        let columns = columns.join(", ");
        self.inserts.push(format!("INSERT INTO {} SELECT {columns} FROM {};", name(node.config_name()), input.sql));
        Ok(())
    }

    fn step(&mut self, index: usize, mut step: Step, input: &Relation, options: &Value) -> Result<Relation, String> {
        let node = &self.graph.nodes[index];
        for term in step.terms() {
            bind(node, term)?;
        }
        if options.get("ttl").is_some() && !node.finite {
            return Err(
                "Flink's state has one time to live for the whole job; remove `ttl`, and set `table.exec.state.ttl` in \
                 Flink"
                    .into(),
            );
        }
        let aggregation = match &step {
            Step::Calc(calc) => return input.calc(calc),
            Step::Union | Step::Local(_) => return input.filter(None),
            Step::Windows(window) => return input.windows(window),
            Step::Deduplicate(ranking) => return input.deduplicate(ranking, self.is_batch),
            Step::Rank(rank) => return input.top_n(rank, self.is_batch),
            Step::Over(_) => return Err("OVER with a frame, and LAG, are not exported".into()),
            Step::Correlate(correlate) => return joins::unnest(correlate, input),
            Step::Join(join) => {
                let bounds = join.times.as_deref().map(time_bounds).transpose()?.unwrap_or_default();
                return joins::join(join, [input, &self.input(index, 1)?], bounds, self.is_batch);
            }
            Step::Global(aggregation) => aggregation,
        };
        if let Some(window) = aggregation.window.as_ref().filter(|_| !self.is_batch) {
            let length = |option: &str| options[option].as_str().and_then(parse_duration).map(time::span);
            let origins = input.origins(&window.time.term);
            let lateness = length("lateness").or((!node.finite).then_some(0));
            if origins.is_empty() || input.updates {
                return Err(format!(
                    "a window's time must be a field of the source, which `{}` is not",
                    window.time.text
                ));
            }
            for (source, field) in origins {
                let event_time = (field.to(&Type::Time)?.sql, lateness);
                if *self.event_times.entry(source).or_insert_with(|| event_time.clone()) != event_time {
                    return Err("all windows over one source must have the same time and lateness".into());
                }
            }
            let has_timeout = !node.finite && options["idle_timeout"] != "never";
            self.idle_timeout =
                self.idle_timeout.max(has_timeout.then(|| length("idle_timeout").unwrap_or(60 * time::SECOND)));
        }
        self.view(node, "rows", input.inputs(aggregation, self.is_batch)?).aggregate(aggregation, self.is_batch)
    }
}

/// Gives a Kafka table the columns for its records' keys and headers.
fn add_record(columns: &mut Vec<String>, options: &mut connectors::Options) {
    let [(key, bytes), (headers, map)] = RECORD;
    columns.extend([format!("{key} {bytes}"), format!("{headers} {map} METADATA FROM 'headers'")]);
    let own = [("key.format", "raw"), ("key.fields", key.trim_matches('`')), ("value.fields-include", "EXCEPT_KEY")];
    options.extend(own.map(|(option, value)| (option.into(), value.into())));
}

fn map(node: &GraphNode, options: &Value) -> Result<Calc, String> {
    let column = |text: &str| {
        Path::parse(text).and_then(|path| {
            if path.steps.is_empty() {
                Ok(path)
            } else {
                Err(format!(
                    "Flink cannot change `{path}` inside its \
                column"
                ))
            }
        })
    };
    let except = options["remove"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(Value::as_str)
        .map(column)
        .collect::<Result<Vec<_>, _>>()?;
    let set =
        options["set"].as_object().into_iter().flatten().map(|(path, text)| Ok((column(path)?, formula(node, text)?)));
    let mut columns = set.collect::<Result<Vec<_>, String>>()?;
    columns.retain(|(path, _)| !except.contains(path));
    Ok(Calc { condition: None, select: Projection { except: Some(except), ..Projection::of(columns) } })
}

/// Exports a `route` or a `filter`. A filter counts as a route with one condition, whose other events leave by its last
/// port.
fn route(node: &GraphNode, options: &Value, input: &Relation) -> Result<Vec<(usize, Relation)>, String> {
    let (ways, rest): (Vec<_>, _) = match options["routes"].as_object() {
        Some(routes) => ((ERR + 1..).zip(routes.values()).collect(), OUT),
        None => (vec![(OUT, &options["where"])], ERR + 1),
    };
    let mut outputs = Vec::new();
    let mut missed = Vec::new();
    for (port, text) in ways {
        let own = input.scope().condition(&formula(node, text)?.term)?;
        let earlier = if options["all"] == true { &[][..] } else { &missed };
        outputs.push((port, input.filter(Some([earlier, std::slice::from_ref(&own)].concat().join(" AND ")))?));
        missed.push(format!("({own} IS NOT TRUE)"));
    }
    outputs.push((rest, input.filter((!missed.is_empty()).then(|| missed.join(" AND ")))?));
    Ok(outputs)
}

/// Casts the columns that a port's schema names.
fn conform(node: &GraphNode, port: usize, query: Relation) -> Result<Relation, String> {
    let cast = |(column, kind): (&str, &str)| {
        let own = &query.columns.get(column)?.0;
        let wanted = Type::declared(kind)?;
        let to = [
            (Type::Bool, "BOOLEAN"),
            (Type::Int, "BIGINT"),
            (Type::Float, "DOUBLE"),
            (Type::Text, "VARCHAR"),
            (Type::Stamp, "TIMESTAMP"),
        ];
        let (_, to) = to.into_iter().find(|(known, _)| *known == wanted && *own != wanted)?;
        Some(
            formula(node, &format!("CAST({} AS {to})", headgate_operators::sql::text::quoted(column)).into())
                .map(|formula| (Path::field(column), formula)),
        )
    };
    let columns = node.outputs[port].columns().filter_map(cast).collect::<Result<Vec<_>, _>>()?;
    if columns.is_empty() {
        return Ok(query);
    }
    Relation { sql: format!("({})", query.sql), ..query }
        .calc(&Calc { condition: None, select: Projection { columns, ..Projection::all() } })
}
