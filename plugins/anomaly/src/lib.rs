//! Keeps a moving mean and deviation of a number for each key, and reports values that lie far outside them.
//!
//! Every event leaves by `out` as it came. An unusual one also leaves by `alerts`, with an `anomaly` object added.

use headgate_plugin::{Change, Context, Event, Field, OUT, Operator, Port, Progress, Result};
use serde::{Deserialize, Serialize};

const ALERTS: &str = "alerts";
const SECOND: i64 = 1_000_000;

#[derive(Deserialize, schemars::JsonSchema)]
struct Options {
    /// The path of the number to watch. Events without it pass unjudged.
    value: String,
    /// The path of what tells series apart. Without it, all events are one series.
    key: Option<String>,
    /// How many deviations from the mean make an alert. Lower gives more alerts. Default: 3.
    #[schemars(extend("exclusiveMinimum" = 0))]
    sensitivity: Option<f64>,
    /// About how many recent values the mean and deviation reflect. Default: 100.
    #[schemars(range(min = 2))]
    window: Option<u32>,
    /// How many values a key needs before it can alert. Default: 20.
    #[schemars(range(min = 2))]
    warmup: Option<u32>,
    /// Beyond this many keys, a new key's events go to `err`. Default: 100,000.
    max_keys: Option<usize>,
    /// A key that is silent for this long is forgotten. Default: 86,400.
    #[schemars(range(min = 1))]
    ttl_seconds: Option<u32>,
}

#[derive(Default, Deserialize, Serialize)]
struct Series {
    count: u64,
    mean: f64,
    variance: f64,
    last_seen: i64,
}

impl Series {
    /// Until the window has filled this is the plain mean and variance, so early values get no undue weight.
    fn with(&self, value: f64, window: u32, now: i64) -> Series {
        let weight = (2.0 / (f64::from(window) + 1.0)).max(1.0 / (self.count + 1) as f64);
        let distance = value - self.mean;
        let variance = (1.0 - weight) * (self.variance + weight * distance * distance);
        Series { count: self.count + 1, mean: self.mean + weight * distance, variance, last_seen: now }
    }
}

struct Anomaly {
    value: Field,
    key: Option<Field>,
    report: [Field; 3],
    sensitivity: f64,
    window: u32,
    warmup: u64,
    max_keys: usize,
    ttl: i64,
}

headgate_plugin::export!(Anomaly);

impl Operator for Anomaly {
    const NAME: &str = "anomaly";
    const VERSION: &str = env!("CARGO_PKG_VERSION");
    type Options = Options;
    type State = Series;

    fn new(options: Options) -> Result<Self> {
        Ok(Anomaly {
            value: Field::new(&options.value),
            key: options.key.as_deref().map(Field::new),
            report: ["anomaly.mean", "anomaly.deviation", "anomaly.score"].map(Field::new),
            sensitivity: options.sensitivity.unwrap_or(3.0),
            window: options.window.unwrap_or(100),
            warmup: options.warmup.unwrap_or(20).into(),
            max_keys: options.max_keys.unwrap_or(100_000),
            ttl: i64::from(options.ttl_seconds.unwrap_or(86_400)) * SECOND,
        })
    }

    fn outputs(_: Option<&Options>) -> Vec<Port> {
        vec![Port::new(ALERTS).label("Alerts")]
    }

    fn process(&mut self, event: Event, context: &mut Context<Series>) -> Result {
        if let Some(value) = event.f64(&self.value)? {
            self.judge(event, value, context)?;
        }
        context.output.forward(OUT, event);
        Ok(())
    }

    fn timer(&mut self, context: &mut Context<Series>) -> Result<Progress> {
        let oldest = context.now - self.ttl;
        context.state.retain(|_, series| series.last_seen > oldest);
        context.output.set_timer(Some(context.now + self.ttl.min(60 * SECOND)));
        Ok(Progress::Done)
    }
}

impl Anomaly {
    fn judge(&self, event: Event, value: f64, context: &mut Context<Series>) -> Result {
        let key = self.key.as_ref().map(|key| event.json(key)).transpose()?.flatten().unwrap_or("null");
        // Squares of anything larger would overflow, and a series would never recover.
        if value.abs() > 1e150 {
            return Err("the value is too large to keep a deviation of".into());
        }
        if context.state.len() >= self.max_keys && context.state.get(key).is_none() {
            return Err(format!("there are already {} keys; raise `max_keys`", self.max_keys).into());
        }
        let series = context.state.get_or_default(key);
        let deviation = series.variance.sqrt();
        let distance = value - series.mean;
        if series.count >= self.warmup && distance.abs() > self.sensitivity * deviation {
            // A series that never varied has no deviation to measure by.
            let numbers =
                [Some(series.mean), Some(deviation), Some(distance / deviation).filter(|score| score.is_finite())];
            context.output.edit(ALERTS, event, &[0, 1, 2].map(|at| Change::set(&self.report[at], numbers[at])));
        }
        *series = series.with(value, self.window, context.now);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use headgate_plugin::Harness;
    use serde_json::{Value, json};

    use super::*;

    /// Key `a` has seen 9 and 11 ten times each: mean 10, deviation 1.
    fn warmed(options: Value) -> Harness<Anomaly> {
        let mut harness = Harness::new(options).unwrap();
        for n in 0..20 {
            harness.send(json!({"k": "a", "v": 9 + n % 2 * 2}));
        }
        assert_eq!((harness.take(OUT).len(), harness.take(ALERTS).len()), (20, 0));
        harness
    }

    #[test]
    fn an_outlier_alerts_for_its_own_key_also_after_a_swap() {
        let mut harness = warmed(json!({"key": "k", "value": "v"})).swap::<Anomaly>().unwrap();
        harness.send(json!({"k": "b", "v": 15}));
        harness.send(json!({"k": "a", "v": 15}));
        let [alert] = &harness.take(ALERTS)[..] else { panic!("expected one alert") };
        for (name, wanted) in [("mean", 10.0), ("deviation", 1.0), ("score", 5.0)] {
            assert!((alert["anomaly"][name].as_f64().unwrap() - wanted).abs() < 1e-9, "{alert}");
        }
        assert_eq!(harness.take(OUT)[1], json!({"k": "a", "v": 15}));
    }

    #[test]
    fn sensitivity_changes_without_losing_the_series() {
        let mut harness = warmed(json!({"key": "k", "value": "v"}));
        harness.send(json!({"k": "a", "v": 12}));
        assert_eq!(harness.take(ALERTS).len(), 0);
        harness.configure(json!({"key": "k", "value": "v", "sensitivity": 1})).unwrap();
        harness.send(json!({"k": "a", "v": 12}));
        assert_eq!(harness.take(ALERTS).len(), 1);
    }

    #[test]
    fn keys_are_bounded_and_expire() {
        let mut harness = warmed(json!({"key": "k", "value": "v", "max_keys": 1, "ttl_seconds": 10}));
        harness.send(json!({"k": "b", "v": 1}));
        harness.send(json!({"k": "a", "v": "many"}));
        let errors: Vec<_> = harness.take("err").iter().map(|error| error["error"].clone()).collect();
        assert_eq!(errors, ["there are already 1 keys; raise `max_keys`", "`v` must be a number, found \"many\""]);
        harness.advance(Duration::from_secs(20));
        harness.send(json!({"k": "b", "v": 1}));
        assert_eq!(harness.take(OUT), [json!({"k": "b", "v": 1})]);
    }
}
