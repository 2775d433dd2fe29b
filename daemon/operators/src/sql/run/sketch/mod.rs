//! The aggregates that summarise many values in little space. Their stored forms are part of the store's format, which is why
//! they are not a library's.

mod distinct;
mod moments;
mod quantiles;

use distinct::DistinctCount;
use moments::Moments;
use quantiles::Quantiles;

use crate::sql::step::Aggregate;
use headgate_model::expr::Value;

#[derive(Clone)]
pub(super) enum Sketch {
    Moments(Moments),
    Distinct(DistinctCount),
    Quantiles(Quantiles),
}

impl Sketch {
    pub fn new(function: Aggregate) -> Sketch {
        match function {
            Aggregate::ApproxCountDistinct => Sketch::Distinct(DistinctCount::default()),
            Aggregate::ApproxPercentile => Sketch::Quantiles(Quantiles::default()),
            _ => Sketch::Moments(Moments::default()),
        }
    }

    /// The value is a float, or the hash of a distinct value.
    pub fn add(&mut self, value: Value, times: i64) {
        match (self, value) {
            (Sketch::Moments(own), Value::Float(number)) => own.add(number, times),
            (Sketch::Quantiles(own), Value::Float(number)) => own.add(number, times),
            (Sketch::Distinct(own), Value::Int(hash)) => own.add(hash.cast_unsigned()),
            _ => {}
        }
    }

    pub fn merge(&mut self, other: &Sketch) {
        match (self, other) {
            (Sketch::Moments(own), Sketch::Moments(more)) => own.merge(more),
            (Sketch::Distinct(own), Sketch::Distinct(more)) => own.merge(more),
            (Sketch::Quantiles(own), Sketch::Quantiles(more)) => own.merge(more),
            _ => {}
        }
    }

    /// `fraction` is that of a percentile.
    pub fn result(&self, function: Aggregate, fraction: f64) -> Value<'static> {
        let number = match self {
            Sketch::Distinct(own) => return Value::Int(own.estimate()),
            Sketch::Quantiles(own) => own.quantile(fraction),
            Sketch::Moments(own) => {
                let variance = own.variance(matches!(function, Aggregate::VarSamp | Aggregate::StddevSamp));
                if matches!(function, Aggregate::VarSamp | Aggregate::VarPop) {
                    variance
                } else {
                    variance.map(f64::sqrt)
                }
            }
        };
        number.map_or(Value::Null, Value::Float)
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        match self {
            Sketch::Moments(own) => own.write(tagged(out, b'm')),
            Sketch::Distinct(own) => own.write(tagged(out, b'd')),
            Sketch::Quantiles(own) => own.write(tagged(out, b'q')),
        }
    }

    pub fn read(rest: &mut &[u8]) -> Option<Sketch> {
        match rest.split_off_first()? {
            b'm' => Moments::read(rest).map(Sketch::Moments),
            b'd' => DistinctCount::read(rest).map(Sketch::Distinct),
            b'q' => Quantiles::read(rest).map(Sketch::Quantiles),
            _ => None,
        }
    }
}

fn tagged(out: &mut Vec<u8>, tag: u8) -> &mut Vec<u8> {
    out.push(tag);
    out
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Adds the values in parts, and takes each part through its stored form.
    fn result(function: Aggregate, fraction: f64, values: &[(Value, i64)]) -> f64 {
        let mut whole = Sketch::new(function);
        for part in values.chunks(700) {
            let (mut sketch, mut stored) = (Sketch::new(function), Vec::new());
            for &(value, times) in part {
                sketch.add(value, times);
            }
            whole.merge(&sketch);
            whole.write(&mut stored);
            let mut rest = &stored[..];
            whole = Sketch::read(&mut rest).expect("it is read back");
            assert!(rest.is_empty());
        }
        whole.result(function, fraction).float().expect("it has values")
    }

    #[test]
    fn distinct_counts_are_exact_while_small_and_within_three_percent_after() {
        for count in [1, 500, 1_024, 3_000, 40_000, 300_000_u32] {
            let hash = |number: u32| Value::Int(xxhash_rust::xxh3::xxh3_64(&number.to_le_bytes()).cast_signed());
            let values: Vec<_> = (0..count).chain(0..count / 2).map(|number| (hash(number), 1)).collect();
            let error = result(Aggregate::ApproxCountDistinct, 0.0, &values) / f64::from(count) - 1.0;
            assert!(error.abs() <= if count <= 1_024 { 0.0 } else { 0.03 }, "{count}: {error}");
        }
    }

    #[test]
    fn percentiles_are_within_one_percent_also_after_values_are_taken_back() {
        let mut random = fastrand::Rng::with_seed(1);
        let all: Vec<_> =
            (0..6_000).map(|_| (random.f64() * 20.0 - 8.0).exp() * f64::from(random.i8(-1..4).signum())).collect();
        let changes =
            all.iter().map(|&it| (Value::Float(it), 1)).chain(all[..2_000].iter().map(|&it| (Value::Float(it), -1)));
        let (changes, mut left) = (changes.collect::<Vec<_>>(), all[2_000..].to_vec());
        left.sort_by(f64::total_cmp);
        for fraction in [0.0, 0.01, 0.3, 0.5, 0.99, 1.0] {
            let exact = left[((fraction * left.len() as f64).ceil() as usize).saturating_sub(1)];
            let found = result(Aggregate::ApproxPercentile, fraction, &changes);
            assert!((found - exact).abs() <= exact.abs() * 0.01, "{fraction}: {found} for {exact}");
        }
    }

    #[test]
    fn the_variance_of_large_numbers_that_lie_close_keeps_its_digits() {
        let mut values: Vec<_> = (0..3_000).map(|n| (Value::Float(1.7e12 + f64::from(n % 3)), 1)).collect();
        values.extend([(Value::Float(5.0), 1), (Value::Float(5.0), -1)]);
        let variance = result(Aggregate::VarPop, 0.0, &values);
        assert!((variance - 2.0 / 3.0).abs() < 1e-5, "{variance}");
    }
}
