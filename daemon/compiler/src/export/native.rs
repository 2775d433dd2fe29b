//! A pipeline as a `.sql` file. It is made from what the user wrote, so secrets stay references.

use std::collections::BTreeMap;

use headgate_model::plan::{FunctionPlan, Language, Plan};
use headgate_model::vars::{Entry, Shape, Spot, Tree, parse_typed, parse_value};
use headgate_operators::sql::text::{name, option, string, value, with};
use headgate_operators::sql::trimmed_query;

/// `overrides` are defaults from the command line.
pub fn to_sql(plan: &Plan, overrides: &BTreeMap<String, String>) -> String {
    let file = with_overrides(Tree::clone(&plan.written), overrides);
    let section = |key: &str| file.get(key).map_or(&[][..], Tree::entries);
    let own_name = Tree { shape: Shape::Text(plan.name.replace('$', "$$")), ..Tree::default() };
    let named = file.get("name").filter(|name| name.shape != Shape::Null).unwrap_or(&own_name);
    let mut settings = vec![format!("SET {};", option("name", named))];
    settings.extend(
        section("daemon")
            .iter()
            .map(|entry| format!("SET {};", option(&format!("daemon.{}", entry.key), &entry.value))),
    );
    settings.extend(file.get("control").map(|links| format!("SET {};", option("control", links))));
    let variable = |entry: &Entry| format!("CREATE VARIABLE {} DEFAULT {};", name(&entry.key), value(&entry.value));
    let mut blocks =
        vec![settings.join("\n"), section("variables").iter().map(variable).collect::<Vec<_>>().join("\n")];
    blocks.extend(plan.functions.iter().map(function));
    blocks.extend(section("sources").iter().map(|node| table(node, &[])));
    let lookup_table =
        |node: &Entry| format!("CREATE LOOKUP TABLE {}{};", name(&node.key), with(options(&node.value, &[])));
    blocks.extend(section("tables").iter().map(lookup_table));
    blocks.extend(section("operators").iter().map(operator));
    blocks.extend(section("sinks").iter().map(sink));
    if let Some(Tree { shape: Shape::List(tests), .. }) = file.get("tests") {
        let test = |(test, planned): (&Tree, &headgate_model::plan::TestPlan)| {
            format!("CREATE TEST {}{};", string(&planned.name), with(options(test, &["name"])))
        };
        blocks.extend(tests.iter().zip(&plan.tests).map(test));
    }
    blocks.retain(|block| !block.is_empty());
    blocks.join("\n\n")
}

fn with_overrides(mut file: Tree, overrides: &BTreeMap<String, String>) -> Tree {
    fn member<'a>(tree: &'a mut Tree, key: &str) -> &'a mut Tree {
        let mut entries = tree.entries().to_vec();
        let place = entries.iter().position(|entry| entry.key == key).unwrap_or(entries.len());
        if place == entries.len() {
            entries.push(Entry { key: key.into(), spot: Spot::default(), value: Tree::default() });
        }
        tree.shape = Shape::Map(entries);
        match &mut tree.shape {
            Shape::Map(entries) => &mut entries[place].value,
            _ => unreachable!("made just above"),
        }
    }
    fn escape(tree: &mut Tree) {
        match &mut tree.shape {
            Shape::Text(text) => *text = text.replace('$', "$$"),
            Shape::List(items) => {
                for item in items {
                    escape(item);
                }
            }
            Shape::Map(entries) => {
                for entry in entries {
                    escape(&mut entry.value);
                }
            }
            _ => {}
        }
    }
    for (variable, text) in overrides {
        let set = |default: &mut Tree| {
            *default =
                Tree::of(&parse_typed(text, parse_value(default.to_json().as_bytes()).ok().as_ref()), Spot::default());
            escape(default);
        };
        set(member(member(&mut file, "variables"), variable));
        for section in ["sources", "operators", "sinks", "tables"] {
            let has_own = |node: &&Entry| node.value.get("variables").is_some_and(|own| own.get(variable).is_some());
            let owners: Vec<_> = file
                .get(section)
                .into_iter()
                .flat_map(Tree::entries)
                .filter(has_own)
                .map(|node| node.key.clone())
                .collect();
            for node in &owners {
                set([section, node, "variables", variable].iter().fold(&mut file, |tree, key| member(tree, key)));
            }
        }
    }
    file
}

fn options<'a>(node: &'a Tree, except: &'a [&str]) -> impl Iterator<Item = String> + 'a {
    node.entries().iter().filter(|entry| !except.contains(&&*entry.key)).map(|entry| option(&entry.key, &entry.value))
}

fn function(function: &FunctionPlan) -> String {
    let parameters = function
        .parameters
        .as_ref()
        .map(|all| format!("({})", all.iter().map(|one| name(one)).collect::<Vec<_>>().join(", ")));
    let language =
        Language::ALL.iter().find(|(_, language)| *language == function.language).map_or("", |(word, _)| word);
    let options = with(function.options.iter().map(|entry| option(&entry.key, &entry.value)));
    format!(
        "CREATE FUNCTION {}{} AS {} LANGUAGE {language}{options};",
        name(&function.name),
        parameters.unwrap_or_default(),
        value(&function.body)
    )
}

fn table(node: &Entry, except: &[&str]) -> String {
    let connector = node.value.get("type").map(|kind| option("connector", kind));
    format!(
        "CREATE TABLE {}{};",
        name(&node.key),
        with(connector.into_iter().chain(options(&node.value, &[except, &["type"]].concat())))
    )
}

fn operator(Entry { key, value: node, .. }: &Entry) -> String {
    match node.get("query").and_then(Tree::scalar).filter(|_| node.get("type").and_then(Tree::scalar) == Some("sql")) {
        Some(query) => format!(
            "CREATE VIEW {}{} AS\n{};",
            name(key),
            with(options(node, &["type", "query"])),
            trimmed_query(query)
        ),
        None => format!("CREATE OPERATOR {}{};", name(key), with(options(node, &[]))),
    }
}

fn sink(node: &Entry) -> String {
    let links = match node.value.get("from") {
        Some(Tree { shape: Shape::List(links), .. }) => links.iter().collect(),
        from => Vec::from_iter(from),
    };
    // A link that refers to the environment cannot be a table's name.
    let links: Option<Vec<_>> =
        links.into_iter().map(|link| link.scalar().filter(|link| !link.contains('$'))).collect();
    let Some(links) = links else { return table(node, &[]) };
    let select = |link: &&str| format!("SELECT * FROM {}", link.split('.').map(name).collect::<Vec<_>>().join("."));
    format!(
        "{}\nINSERT INTO {} {};",
        table(node, &["from"]),
        name(&node.key),
        links.iter().map(select).collect::<Vec<_>>().join(" UNION ALL ")
    )
}
