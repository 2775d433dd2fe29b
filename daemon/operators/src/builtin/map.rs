use std::sync::Arc;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use headgate_data::event::time::Micros;
use headgate_data::event::{Batch, Change, OUT, Output, Path, Step};
use headgate_model::expr::{Expression, Scope};
use headgate_model::node::{Context, Invalid, Options, Runnable, Sql, Transform};

/// Sets and removes fields. Every other field is passed on unchanged, byte for byte.
#[derive(Deserialize, JsonSchema)]
pub struct MapOptions {
    /// The fields to set, as a map from field path to expression. Every expression sees the incoming event, not the
    /// other new values.
    set: Option<IndexMap<String, Sql>>,
    /// The paths of the fields to remove. They are removed after `set` has been applied.
    remove: Option<Vec<String>>,
}

impl Options for MapOptions {
    fn prepare(self, context: &Context) -> Result<Runnable, Invalid> {
        let path = |option, text: &str| Path::parse(text).map_err(|why| Invalid::new(option, why));
        let set =
            self.set.iter().flatten().map(|(text, sql)| Ok((path("set", text)?, context.expression("set", sql)?)));
        let mut remove =
            self.remove.iter().flatten().map(|text| path("remove", text)).collect::<Result<Vec<_>, _>>()?;
        // Later list items are removed first, so that each index still refers to its item in the incoming event.
        let position = |step: &Step| if let Step::Index(index) = step { *index } else { 0 };
        remove.sort_by_cached_key(|path| std::cmp::Reverse(path.steps.iter().map(position).collect::<Vec<_>>()));
        remove.dedup();
        Ok(Runnable::Stateless(Arc::new(Map { set: set.collect::<Result<_, _>>()?, remove })))
    }
}

struct Map {
    set: Vec<(Path, Expression)>,
    remove: Vec<Path>,
}

impl Transform for Map {
    fn apply(&self, _: usize, batch: &Batch, now: Micros, output: &mut Output) {
        let mut scope = Scope::new(now);
        let mut values = Vec::new();
        let paths = self.set.iter().map(|(path, _)| path).chain(&self.remove);
        let mut changes: Vec<_> = paths.map(|path| Change { path, value: None }).collect();
        for event in batch.iter() {
            scope.reset();
            values.clear();
            let computed = self.set.iter().zip(&mut changes).try_for_each(|((path, expression), change)| {
                let start = values.len();
                expression.write_json(event, &scope, &mut values).map_err(|fault| format!("set {path}: {fault}"))?;
                change.value = Some(start..values.len());
                Ok(())
            });
            if let Err(why) = computed.and_then(|()| output.edit(OUT, event, &changes, &values)) {
                output.reject(event, &why);
            }
        }
    }
}
