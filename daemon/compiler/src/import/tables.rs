//! Vector's enrichment tables.

use serde_json::json;

use super::draft::{Converted, Draft, Section, no_equal};
use super::fields::Field;
use super::interpolation::pattern;
use super::options::Options;

pub(super) fn convert(kind: &str, options: &mut Options, draft: &mut Draft) -> Converted {
    let mut node = json!({});
    match kind {
        "file" => {
            options.copy("file.path", &mut node, "path");
            options.accept("file.encoding.type", &["csv"]);
            options.accept("file.encoding.include_headers", &["true"]);
            node["codec"] = "csv".into();
            node["delimiter"] = options.text("file.encoding.delimiter").unwrap_or_else(|| ",".into()).into();
            let key = key_in_programs(&options.id, &draft.programs);
            let key = key.ok_or("a table needs a `key`, and no call of `get_enrichment_table_record` shows one")?;
            options.warn(
                options.spot,
                format!("its key is `{}`; of rows with the same key, the last wins", key.join("`, `")),
            );
            node["key"] = key.into();
            let typed: Vec<_> = options
                .peek("schema")
                .iter()
                .flat_map(|schema| schema.entries())
                .map(|column| column.key.clone())
                .collect();
            for column in typed {
                options.accept(&format!("schema.{column}"), &["string", "bytes", "asis"]);
            }
        }
        "mmdb" => options.copy("path", &mut node, "path"),
        "geoip" => {
            options.copy("path", &mut node, "path");
            options.error(options.spot, "rows have the database's own fields, such as `city.names.en` for `city_name`");
        }
        _ => return no_equal(kind),
    }
    draft.add(Section::Tables, options, "", None, node);
    Ok(())
}

/// Vector's tables have no key. A call that expects exactly one row shows which fields identify one.
fn key_in_programs(table: &str, programs: &[String]) -> Option<Vec<String>> {
    let table = regex::escape(table);
    let call = pattern(&format!(
        r#"get_enrichment_table_record!?\(\s*(?:table:\s*)?"{table}"\s*,\s*(?:condition:\s*)?\{{([^{{}}]*)\}}"#
    ));
    let condition = programs.iter().find_map(|program| call.captures(program))?;
    let names = pattern(r#"(?:^|,)\s*"([^"]+)"\s*:"#);
    let key: Vec<_> = names.captures_iter(&condition[1]).map(|name| Field::named(&name[1]).sql()).collect();
    Some(key).filter(|key| !key.is_empty())
}
