//! Number functions.

use super::definition::{Function, function};
use crate::expr::operators::{finite, overflow};
use crate::expr::{Fault, Value};

pub(super) const ALL: &[Function] = &[
    function(&["abs"], 1..=1, |args, _| match args[0].number()? {
        Value::Int(number) => number.checked_abs().map(Value::Int).ok_or_else(overflow),
        Value::Wide(digits) => Ok(Value::Wide(digits.trim_start_matches('-'))),
        number => finite(number.float()?.abs()),
    }),
    function(&["sign"], 1..=1, |args, _| {
        Ok(Value::Int(args[0].float()?.partial_cmp(&0.0).map_or(0, |order| order as i64)))
    }),
    function(&["ceil", "ceiling"], 1..=1, |args, _| to_places(args, f64::ceil)),
    function(&["floor"], 1..=1, |args, _| to_places(args, f64::floor)),
    function(&["round"], 1..=2, |args, _| to_places(args, f64::round)),
    function(&["trunc", "truncate"], 1..=2, |args, _| to_places(args, f64::trunc)),
    function(&["power", "pow"], 2..=2, |args, _| finite(args[0].float()?.powf(args[1].float()?))),
    function(&["sqrt"], 1..=1, |args, _| finite(args[0].float()?.sqrt())),
    function(&["exp"], 1..=1, |args, _| finite(args[0].float()?.exp())),
    function(&["ln"], 1..=1, |args, _| finite(args[0].float()?.ln())),
    function(&["log2"], 1..=1, |args, _| finite(args[0].float()?.log2())),
    function(&["log10"], 1..=1, |args, _| finite(args[0].float()?.log10())),
    function(&["pi"], 0..=0, |_, _| finite(std::f64::consts::PI)),
];

/// Rounds to the number of decimal places in the second argument. An integer stays one.
fn to_places<'a>(args: &[Value<'a>], round: fn(f64) -> f64) -> Result<Value<'a>, Fault> {
    let places = args.get(1).map_or(Ok(0), |places| places.integer())?.clamp(-300, 300) as i32;
    match args[0].number()? {
        Value::Float(number) => {
            let scale = 10f64.powi(places.abs());
            let rounded = if places < 0 { round(number / scale) * scale } else { round(number * scale) / scale };
            finite(if rounded.is_finite() { rounded } else { number })
        }
        integer if places >= 0 => Ok(integer),
        integer => {
            let number = i128::from(integer.integer()?);
            let unit = 10i128.pow(places.unsigned_abs().min(20));
            let carry = round((number % unit) as f64 / unit as f64) as i128;
            ((number / unit + carry) * unit).try_into().map(Value::Int).map_err(|_| overflow())
        }
    }
}
