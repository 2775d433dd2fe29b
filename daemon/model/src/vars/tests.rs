use std::sync::Arc;

use serde_json::{Value, json};

use super::*;

/// Binds `written` as the option `x`, and gives the value or the first problem.
fn bind(schema: Value, written: Value) -> Result<Value, String> {
    let variables =
        json!({"n": 7, "half": 7.5, "digits": "7", "odd": "a b&c/../*", "star": "a*", "list": [1], "echo": "${n}"});
    let lookup = |name: &str| variables.get(name).cloned().map(Arc::new);
    let secrets =
        Secrets([("${env:KEY}".into(), Ok("${n} hunter2".into())), ("${env:NO}".into(), Err("not set".into()))].into());
    let mut binder = Binder::new(&lookup, &secrets);
    let value = binder.bind(&Tree::of(&written, Spot::default()), "x", &schema);
    binder.problems.first().map_or(Ok(value), |problem| Err(problem.message.clone()))
}

#[test]
fn references_are_expanded_once_and_other_dollars_stay() {
    for (written, bound) in [
        ("$n", "7"),
        ("a${n}b", "a7b"),
        ("$$n and $${n}", "$n and ${n}"),
        ("$1-$tail ${ ${1} é$", "$1-$tail ${ ${1} é$"),
        ("$echo", "${n}"),
        ("<${echo}>", "<${n}>"),
        ("${env:KEY}", "${n} hunter2"),
    ] {
        assert_eq!(bind(json!({"type": "string"}), json!(written)), Ok(json!(bound)));
    }
    assert_eq!(bind(json!({"type": "string", "format": "sql"}), json!("${env:KEY}")), Ok(json!("${env:KEY}")));
    assert_eq!(bind(json!({"type": "string"}), json!("${env:NO}")).unwrap_err(), "`x`: ${env:NO}: not set");
    assert!(bind(json!({"type": "string"}), json!("${list}")).is_err());
    assert_eq!(bind(json!({"type": "string"}), json!("a${absent}")), Ok(Value::Null));
}

#[test]
fn values_convert_only_without_loss() {
    let integer = || json!({"type": "integer", "maximum": 10});
    for written in [json!(7), json!("7"), json!(7.0), json!("$n"), json!("$digits")] {
        assert_eq!(bind(integer(), written), Ok(json!(7)));
    }
    assert_eq!(bind(integer(), json!("$half")).unwrap_err(), "`x` from $half: expected a whole number, found 7.5");
    assert_eq!(bind(integer(), json!(11)).unwrap_err(), "`x`: must be at most 10, found 11");
    assert!(!bind(integer(), json!("${env:KEY}")).unwrap_err().contains("hunter2"));
    assert!(bind(json!({"type": "boolean"}), json!("yes")).is_err());
    assert!(bind(json!({"type": "string", "format": "duration"}), json!(5)).is_err());
    assert_eq!(convert_to_default_type(&json!("7"), &json!(1)), Ok(Some(json!(7))));
    assert!(
        convert_to_default_type(&json!("many"), &json!(1)).is_err()
            && convert_to_default_type(&json!(null), &json!([])).is_err()
    );
    assert_eq!(
        [parse_size("64KiB"), parse_size("1.5 MB"), parse_size("-1"), parse_size("3 parsecs")],
        [Some(65_536), Some(1_500_000), None, None]
    );
}

#[test]
fn a_variable_stays_text_in_a_path_or_url() {
    let text = |format: &str, written: &str| bind(json!({"type": "string", "format": format}), json!(written));
    assert_eq!(
        text("url", "http://h:${n}/${odd}?q=${odd}"),
        Ok(json!("http://h:7/a%20b%26c%2F..%2F%2A?q=a%20b%26c%2F..%2F%2A"))
    );
    assert!(text("url", "http://${odd}/").is_err());
    assert!(text("path", "logs/${odd}").is_err());
    assert_eq!(text("glob", "*/${star}"), Ok(json!("*/a[*]")));
    assert_eq!(text("glob", "$star"), Ok(json!("a[*]")));
    assert!(bind(json!({"type": "string", "x-fixed": true}), json!("$n")).unwrap_err().contains("cannot take $n"));
}

#[test]
fn hidden_values_are_replaced_by_their_references() {
    Secrets::hide("${env:A}", &SecretOrigin::Environment("A".into()), "kafka-7.internal:9092");
    Secrets::hide("${env:B}", &SecretOrigin::Environment("B".into()), "q\"zx");
    assert_eq!(scrub("kafka-7.internal:9092/1: down, q\\\"zx, aq\"zxa"), "${env:A}/1: down, ${env:B}, aq\"zxa");
}

#[test]
fn stamped_writes_converge_under_any_interleaving() {
    let mut rng = fastrand::Rng::with_seed(4);
    for _ in 0..500 {
        let mut writes: Vec<(String, Written)> = Vec::new();
        for sequence in 0..rng.i64(1..20) {
            let stamp = Stamp { time: rng.i64(0..4), origin: rng.choice(["a", "b"]).unwrap().into(), sequence };
            let values =
                ["x", "y", "z"].map(|name| (name.to_owned(), rng.bool().then(|| json!(sequence)), rng.usize(..9)));
            writes.extend(Message::new(&stamp, None, values.into_iter().filter(|_| rng.bool())).writes);
        }
        let latest = |name: &str| {
            writes.iter().filter(|write| write.0 == name).map(|write| &write.1).max_by_key(|written| &written.stamp)
        };
        for _ in 0..5 {
            let mut order = [&writes[..], &writes[..writes.len() / 2]].concat();
            let mut values = VariableValues::default();
            rng.shuffle(&mut order);
            for (name, written) in &order {
                values.merge(name, written);
            }
            for name in ["x", "y", "z"] {
                assert_eq!(values.get(name), latest(name));
            }
        }
    }
}

#[test]
fn any_order_of_writes_that_end_gives_the_same_value_at_every_time() {
    let mut rng = fastrand::Rng::with_seed(5);
    for _ in 0..1_000 {
        let write = |sequence| {
            let stamp = Stamp { time: rng.i64(0..6), origin: rng.choice(["a", "b"]).unwrap().into(), sequence };
            let value = (rng.u8(..6) > 0).then(|| json!(sequence));
            let until = (value.is_some() && rng.u8(..4) > 0).then(|| rng.i64(1..20));
            Message::new(&stamp, until, [("x".to_owned(), value, 1)]).writes.remove(0).1
        };
        let writes: Vec<Written> = (0..12).map(write).collect();
        for _ in 0..5 {
            // Each write arrives once or twice, at any time.
            let arrivals: Vec<_> = writes.iter().chain(&writes[..4]).map(|written| (rng.i64(0..10), written)).collect();
            let mut values = VariableValues::default();
            for now in 0..21 {
                let mut arriving: Vec<_> = arrivals.iter().filter(|(at, _)| *at == now).collect();
                rng.shuffle(&mut arriving);
                for (_, written) in arriving {
                    let foreseen = values.get_with("x", Some(written), now).cloned();
                    values.merge("x", written);
                    values.expire(now);
                    assert_eq!(values.get("x"), foreseen.as_ref());
                }
                values.expire(now);
                let in_force = arrivals.iter().filter(|(at, written)| *at <= now && !written.has_ended(now));
                assert_eq!(values.get("x"), in_force.map(|(_, written)| *written).max_by_key(|written| &written.stamp));
            }
        }
    }
}
