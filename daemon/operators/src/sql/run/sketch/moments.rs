//! The sums that a variance is made of. Each is two floats, since their difference would cancel most digits of one.

use headgate_state::varint;

/// A float, and what it lacks of the true value.
#[derive(Clone, Copy, Default)]
struct DoubleDouble(f64, f64);

impl DoubleDouble {
    fn plus(self, other: DoubleDouble) -> DoubleDouble {
        let sum = self.0 + other.0;
        let added = sum - self.0;
        let error = (self.0 - (sum - added)) + (other.0 - added) + (self.1 + other.1);
        let total = sum + error;
        DoubleDouble(total, error - (total - sum))
    }

    fn times(self, other: DoubleDouble) -> DoubleDouble {
        let product = self.0 * other.0;
        DoubleDouble(product, self.0.mul_add(other.0, -product) + (self.0 * other.1 + self.1 * other.0))
    }
}

#[derive(Clone, Default)]
pub(in crate::sql::run) struct Moments {
    count: i64,
    sum: DoubleDouble,
    squares: DoubleDouble,
}

impl Moments {
    pub fn add(&mut self, number: f64, times: i64) {
        let (number, sum) = (DoubleDouble(number, 0.0), DoubleDouble(number * times as f64, 0.0));
        self.merge(&Moments { count: times, sum, squares: sum.times(number) });
    }

    pub fn merge(&mut self, other: &Moments) {
        *self = Moments {
            count: self.count + other.count,
            sum: self.sum.plus(other.sum),
            squares: self.squares.plus(other.squares),
        };
    }

    pub fn variance(&self, is_sample: bool) -> Option<f64> {
        let (count, freedom) = (self.count as f64, (self.count - i64::from(is_sample)) as f64);
        let scaled = self.squares.times(DoubleDouble(count, 0.0));
        let spread = scaled.plus(self.sum.times(DoubleDouble(-self.sum.0, -self.sum.1))).0;
        // What is left of equal values is only the rounding of their sums.
        let spread = if self.count == 1 || spread <= scaled.0 * 1e-29 { 0.0 } else { spread };
        (freedom > 0.0).then(|| spread / count / freedom)
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        varint::put_signed(out, self.count);
        out.extend_from_slice(
            [self.sum.0, self.sum.1, self.squares.0, self.squares.1].map(f64::to_le_bytes).as_flattened(),
        );
    }

    pub fn read(rest: &mut &[u8]) -> Option<Moments> {
        let count = varint::take_signed(rest)?;
        let mut pair = || {
            Some(DoubleDouble(
                f64::from_le_bytes(varint::take_array(rest)?),
                f64::from_le_bytes(varint::take_array(rest)?),
            ))
        };
        Some(Moments { count, sum: pair()?, squares: pair()? })
    }
}
