use std::hint::black_box;

use headgate_plugin::{Change, Context, Event, Field, Level, OUT, Operator, Port, Progress, Result};
use serde_json::json;

fn edition() -> i64 {
    black_box("edition-0001")[8..].parse().unwrap_or(0)
}

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Options {
    step: Option<i64>,
}

#[derive(Default, serde::Deserialize, serde::Serialize)]
#[serde(try_from = "i64")]
struct Number(i64);

impl TryFrom<i64> for Number {
    type Error = &'static str;

    fn try_from(number: i64) -> std::result::Result<Number, Self::Error> {
        if edition() == 9999 { Err("this edition starts afresh") } else { Ok(Number(number)) }
    }
}

struct Puppet {
    step: i64,
    order: Field,
    n: Field,
    edition: Field,
}

impl Operator for Puppet {
    const NAME: &str = "puppet";
    const VERSION: &str = "1";
    type Options = Options;
    type State = Number;

    fn new(options: Options) -> Result<Self> {
        let step = Some(options.step.unwrap_or(1)).filter(|&step| step != 0).ok_or("a step of 0 goes nowhere")?;
        Ok(Puppet { step, order: Field::new("do"), n: Field::new("n"), edition: Field::new("edition") })
    }

    fn outputs(_: Option<&Options>) -> Vec<Port> {
        vec![Port::new("side").field("id", "int")]
    }

    fn process(&mut self, event: Event, context: &mut Context<Number>) -> Result {
        let output = context.output;
        match event.str(&self.order)? {
            None => {
                let count = context.state.get_or_default("count");
                count.0 += self.step;
                output.edit(OUT, event, &[Change::set(&self.n, count.0), Change::set(&self.edition, edition())]);
            }
            Some("side") => output.forward("side", event),
            Some("make") => output.emit(OUT, Some(event), &json!({"made": true})),
            Some("later") => {
                context.state.insert("due", Number(context.now + 1_000_000));
                output.set_timer(Some(context.now + 1_000_000));
            }
            Some("report") => {
                output.count("reports", 2);
                output.log(Level::Warn, "a word from the puppet");
            }
            Some("print") => println!("printed by the puppet"),
            Some("astray") => output.forward("nowhere", event),
            Some("garble") => output.emit_json(OUT, Some(event), b"{\"cut\":"),
            Some("panic") => panic!("not this one"),
            #[allow(unsafe_code)]
            // SAFETY: there is none, which is the point.
            Some("segfault") => unsafe { black_box(std::ptr::dangling_mut::<u8>()).write_volatile(0) },
            Some("abort") => std::process::abort(),
            Some("spin") => loop {
                std::hint::spin_loop();
            },
            Some("hog") => loop {
                black_box(Vec::<u8>::with_capacity(1 << 24)).leak();
            },
            Some(_) => return Err("not this one".into()),
        }
        Ok(())
    }

    fn timer(&mut self, context: &mut Context<Number>) -> Result<Progress> {
        if context.state.get("due").is_some_and(|due| due.0 <= context.now) {
            context.state.remove("due");
            context.output.emit(OUT, None, &json!({"woke": true}));
        }
        context.output.set_timer(context.state.get("due").map(|due| due.0));
        Ok(Progress::Done)
    }

    fn end(&mut self, _: bool, context: &mut Context<Number>) -> Result<Progress> {
        context.output.emit(OUT, None, &json!({"total": context.state.get("count").map_or(0, |count| count.0)}));
        Ok(Progress::Done)
    }
}

headgate_plugin::export!(Puppet);
