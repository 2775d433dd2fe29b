//! The benchmark's enrich workload as a plugin.

use headgate_plugin::{Change, Context, Event, Field, OUT, Operator, Result};

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Options {}

struct Enrich {
    fields: [Field; 6],
    region: String,
}

impl Operator for Enrich {
    const NAME: &str = "enrich";
    const VERSION: &str = "1";
    const STATELESS: bool = true;
    type Options = Options;
    type State = ();

    fn new(_: Options) -> Result<Self> {
        let fields = ["level", "latency_ms", "user.country", "slow", "region", "token"].map(Field::new);
        Ok(Enrich { fields, region: String::new() })
    }

    fn process(&mut self, event: Event, context: &mut Context<()>) -> Result {
        let [level, latency, country, slow, region, token] = &self.fields;
        if event.str(level)? == Some("debug") {
            return Ok(());
        }
        event.str(country)?.unwrap_or_default().clone_into(&mut self.region);
        if self.region.is_ascii() {
            self.region.make_ascii_lowercase()
        } else {
            self.region = self.region.to_lowercase()
        }
        let is_slow = event.f64(latency)?.map(|latency| latency > 400.0);
        let changes = [Change::set(slow, is_slow), Change::set(region, self.region.as_str()), Change::remove(token)];
        context.output.edit(OUT, event, &changes);
        Ok(())
    }
}

headgate_plugin::export!(Enrich);
