//! Number functions.

use super::definition::{Function, function};
use crate::expr::decimal::{Decimal, Rounding};
use crate::expr::operators::{finite, overflow, too_many_digits};
use crate::expr::{Fault, Value};

pub(super) const ALL: &[Function] = &[
    function(&["abs"], 1..=1, |args, _| match args[0].number()? {
        Value::Int(number) => number.checked_abs().map(Value::Int).ok_or_else(overflow),
        Value::Wide(digits) => Ok(Value::Wide(digits.trim_start_matches('-'))),
        Value::Decimal(exact) => Ok(Value::Decimal(if exact.digits() < 0 { exact.negated() } else { exact })),
        number => finite(number.float()?.abs()),
    }),
    function(&["sign"], 1..=1, |args, _| {
        Ok(Value::Int(args[0].float()?.partial_cmp(&0.0).map_or(0, |order| order as i64)))
    }),
    function(&["ceil", "ceiling"], 1..=1, |args, _| to_places(args, Rounding::Up)),
    function(&["floor"], 1..=1, |args, _| to_places(args, Rounding::Down)),
    function(&["round"], 1..=2, |args, _| to_places(args, Rounding::Nearest)),
    function(&["trunc", "truncate"], 1..=2, |args, _| to_places(args, Rounding::TowardZero)),
    function(&["power", "pow"], 2..=2, |args, _| finite(args[0].float()?.powf(args[1].float()?))),
    function(&["sqrt"], 1..=1, |args, _| finite(args[0].float()?.sqrt())),
    function(&["exp"], 1..=1, |args, _| finite(args[0].float()?.exp())),
    function(&["ln"], 1..=1, |args, _| finite(args[0].float()?.ln())),
    function(&["log2"], 1..=1, |args, _| finite(args[0].float()?.log2())),
    function(&["log10"], 1..=1, |args, _| finite(args[0].float()?.log10())),
    function(&["pi"], 0..=0, |_, _| finite(std::f64::consts::PI)),
];

/// Rounds to the number of decimal places in the second argument. The number keeps its type.
fn to_places<'a>(args: &[Value<'a>], rounding: Rounding) -> Result<Value<'a>, Fault> {
    let places = args.get(1).map_or(Ok(0), |places| places.integer())?.clamp(-300, 300);
    match args[0].number()? {
        Value::Float(number) => finite(round_float(number, places, rounding)),
        Value::Decimal(exact) => exact
            .with_places(places.min(exact.scale().into()), rounding)
            .map(Value::Decimal)
            .ok_or_else(too_many_digits),
        integer if places >= 0 => Ok(integer),
        integer => {
            let rounded = Decimal::of_integer(integer.integer()?).with_places(places, rounding);
            rounded.and_then(|rounded| rounded.digits().try_into().ok()).map(Value::Int).ok_or_else(overflow)
        }
    }
}

/// Rounds the float as it is written. Scaling it would not do, since 19.99 times 100 is a little under 1,999.
fn round_float(number: f64, places: i64, rounding: Rounding) -> f64 {
    let whole = |number: f64| match rounding {
        Rounding::Nearest => number.round(),
        Rounding::TowardZero => number.trunc(),
        Rounding::Down => number.floor(),
        Rounding::Up => number.ceil(),
    };
    if places == 0 || (places > 0 && number.fract() == 0.0) {
        return whole(number);
    }
    let written = Decimal::of_float(number).filter(|_| number.abs() > 1e-20);
    let rounded = written.and_then(|exact| exact.with_places(places.min(exact.scale().into()), rounding));
    rounded.map_or_else(
        || {
            let scale = 10f64.powi(places as i32);
            Some(whole(number * scale) / scale).filter(|rounded| rounded.is_finite()).unwrap_or(number)
        },
        Decimal::to_float,
    )
}
