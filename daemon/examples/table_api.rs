//! Counts requests for each minute and section of a site. `cargo run --example table_api` prints the pipeline as SQL,
//! and then runs that text.

use std::time::Duration;

use headgate::table::{
    Environment, Error, InlineFunction, RegisteringContext, Schema, TableDescriptor, Window, call, col, lit, var,
};
use serde_json::json;

fn main() -> Result<(), Error> {
    let section =
        InlineFunction::closure(|[path]| Ok(json!(path.as_str().ok_or("the path is no string")?.split('/').nth(1))));
    let events = json!([
        {"ts": "2026-01-01T00:00:10Z", "path": "/shop/cart", "status": 200},
        {"ts": "2026-01-01T00:00:40Z", "path": "/shop/pay", "status": 500},
        {"ts": "2026-01-01T00:01:05Z", "path": "/help", "status": 200},
    ]);
    let schema = Schema::default()
        .column("ts", "TIMESTAMP NOT NULL")
        .computed("section", section.call([col("path")]))
        .watermark("ts", Duration::from_secs(5));

    let mut env =
        Environment::builder().name("sections").sql_serialization_context(RegisteringContext::default()).build();
    env.variable("least_status", 200);
    let requests = env.create_table("requests", TableDescriptor::new("inline").option("events", events).schema(schema));
    let counts = requests.filter(col("status").ge(var("least_status"))).window(
        Window::tumble(col("ts"), Duration::from_secs(60)),
        [col("section")],
        [col("window_start"), col("section"), call("count", [lit(1)]).alias("requests")],
    );
    env.insert_into("counts", TableDescriptor::new("stdout"), counts);

    let sql = env.to_sql()?;
    eprintln!("{sql}");
    env.run_sql(&sql)
}
