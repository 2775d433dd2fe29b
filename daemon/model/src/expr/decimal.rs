//! Exact decimal numbers of up to 38 digits. Rounding is half away from zero.

use std::cmp::Ordering;
use std::fmt;

use num_bigint::BigInt;

use headgate_data::event::json;

pub const MAX_DIGITS: u8 = 38;
/// A quotient that does not end gets this many more decimal places than its dividend has.
const QUOTIENT_PLACES: u8 = 18;
/// A product that is too long is rounded, but never to fewer decimal places than this.
const MIN_PRODUCT_PLACES: u8 = 6;

/// The number `digits / 10^scale`. It is packed so that it does not make a [`super::Value`] larger.
#[derive(Clone, Copy, Debug)]
#[repr(C, packed)]
pub struct Decimal {
    digits: i128,
    scale: u8,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Rounding {
    Nearest,
    TowardZero,
    Down,
    Up,
}

/// `exponent` is at most 38.
fn power(exponent: u8) -> i128 {
    const POWERS: [i128; MAX_DIGITS as usize + 1] = {
        let (mut powers, mut place) = ([1; MAX_DIGITS as usize + 1], 1);
        while place < powers.len() {
            powers[place] = powers[place - 1] * 10;
            place += 1;
        }
        powers
    };
    POWERS[usize::from(exponent)]
}

fn big_power(exponent: u8) -> BigInt {
    BigInt::from(10).pow(exponent.into())
}

fn rounded_quotient(dividend: &BigInt, divisor: &BigInt) -> BigInt {
    let twice: BigInt = dividend * 2 / divisor;
    (&twice + &twice % 2) / 2
}

impl Decimal {
    /// `None` if the number has more than 38 digits.
    #[inline]
    pub fn new(digits: i128, scale: u8) -> Option<Decimal> {
        (digits.unsigned_abs() < power(MAX_DIGITS).unsigned_abs() && scale <= MAX_DIGITS)
            .then_some(Decimal { digits, scale })
    }

    pub fn of_integer(number: i64) -> Decimal {
        Decimal { digits: number.into(), scale: 0 }
    }

    /// The float as it is written, so 0.1 is exactly one tenth.
    pub fn of_float(number: f64) -> Option<Decimal> {
        Decimal::parse(ryu::Buffer::new().format(number).as_bytes(), None).map(|exact| exact.trimmed(0))
    }

    /// Reads a number and rounds it to `scale` places. Without a scale it keeps the places that are written.
    pub fn parse(text: &[u8], scale: Option<u8>) -> Option<Decimal> {
        let (sign, text) = match text.trim_ascii() {
            [b'-', rest @ ..] => (-1, rest),
            [b'+', rest @ ..] | rest => (1, rest),
        };
        let (mantissa, exponent) = match text.iter().position(|byte| matches!(byte, b'e' | b'E')) {
            Some(at) => (&text[..at], i64::from(str::from_utf8(&text[at + 1..]).ok()?.parse::<i16>().ok()?)),
            None => (text, 0),
        };
        let point = mantissa.iter().position(|&byte| byte == b'.');
        let (whole, fraction) = point.map_or((mantissa, &[][..]), |at| (&mantissa[..at], &mantissa[at + 1..]));
        let mut digits = whole.iter().chain(fraction).map(|digit| digit.wrapping_sub(b'0'));
        if whole.len() + fraction.len() == 0 || digits.clone().any(|digit| digit > 9) {
            return None;
        }
        let point = whole.len() as i64 + exponent;
        let scale = scale.unwrap_or_else(|| {
            let before_point = point - digits.clone().take_while(|&digit| digit == 0).count() as i64;
            (fraction.len() as i64 - exponent).min(i64::from(MAX_DIGITS) - before_point.max(0)).max(0) as u8
        });
        let (kept, mut number) = (point + i64::from(scale), 0_i128);
        for _ in 0..kept {
            number = number.checked_mul(10)?.checked_add(digits.next().unwrap_or(0).into())?;
        }
        let rounds_up = kept >= 0 && digits.next().is_some_and(|digit| digit >= 5);
        Decimal::new(sign * number.checked_add(rounds_up.into())?, scale)
    }

    pub fn digits(self) -> i128 {
        self.digits
    }

    pub fn scale(self) -> u8 {
        self.scale
    }

    /// Whether the number has at most this many digits in all.
    pub fn fits(self, precision: u8) -> bool {
        self.digits.abs() < power(precision)
    }

    /// The digits before the point, and those after it as a number of 38 places. Both have the number's sign.
    pub fn split(self) -> (i128, i128) {
        let unit = power(self.scale);
        (self.digits / unit, self.digits % unit * power(MAX_DIGITS - self.scale))
    }

    /// Drops zeros from the end, but keeps `least` places.
    #[must_use]
    pub fn trimmed(mut self, least: u8) -> Decimal {
        while self.scale > least && self.digits % 10 == 0 {
            self = Decimal { digits: self.digits / 10, scale: self.scale - 1 };
        }
        self
    }

    /// The nearest float.
    pub fn to_float(self) -> f64 {
        // Both numbers are exact as floats, so their quotient is rounded only once.
        if self.digits.unsigned_abs() < 1 << 53 && self.scale <= 22 {
            return self.digits as f64 / power(self.scale) as f64;
        }
        self.to_string().parse().unwrap_or_default()
    }

    /// The number with this many decimal places. A negative count rounds to tens, hundreds and so on.
    pub fn with_places(self, places: i64, rounding: Rounding) -> Option<Decimal> {
        let (digits, dropped) = (self.digits, i64::from(self.scale).saturating_sub(places));
        let factor = |count: i64| u8::try_from(count).ok().filter(|&count| count <= MAX_DIGITS).map(power);
        if dropped <= 0 {
            return Decimal::new(digits.checked_mul(factor(-dropped)?)?, u8::try_from(places).ok()?);
        }
        let (kept, rest) = factor(dropped).map_or((0, digits), |unit| (digits / unit, digits % unit));
        let goes_away_from_zero = match rounding {
            Rounding::Nearest => factor(dropped).is_some_and(|unit| rest.abs() >= unit / 2),
            Rounding::TowardZero => false,
            Rounding::Down => rest < 0,
            Rounding::Up => rest > 0,
        };
        match kept + if goes_away_from_zero { digits.signum() } else { 0 } {
            kept if places >= 0 || kept == 0 => Decimal::new(kept, places.max(0) as u8),
            kept => Decimal::new(kept.checked_mul(factor(places.saturating_neg())?)?, 0),
        }
    }

    /// The digits of both numbers at the larger of their scales, and that scale.
    #[inline]
    fn aligned(self, other: Decimal) -> Option<(i128, i128, u8)> {
        let scale = self.scale.max(other.scale);
        let widened = |number: Decimal| match scale - number.scale {
            0 => Some(number.digits),
            more => number.digits.checked_mul(power(more)),
        };
        Some((widened(self)?, widened(other)?, scale))
    }

    pub fn compare(self, other: Decimal) -> Ordering {
        self.aligned(other).map_or_else(|| self.split().cmp(&other.split()), |(left, right, _)| left.cmp(&right))
    }

    #[must_use]
    pub fn negated(self) -> Decimal {
        Decimal { digits: -self.digits, ..self }
    }

    #[inline]
    pub fn checked_add(self, other: Decimal) -> Option<Decimal> {
        let (left, right, scale) = self.aligned(other)?;
        Decimal::new(left.checked_add(right)?, scale)
    }

    pub fn checked_rem(self, other: Decimal) -> Option<Decimal> {
        let (left, right, scale) = self.aligned(other)?;
        Decimal::new(left.checked_rem(right)?, scale)
    }

    #[inline]
    pub fn checked_mul(self, other: Decimal) -> Option<Decimal> {
        let scale = self.scale + other.scale;
        self.digits.checked_mul(other.digits).and_then(|digits| Decimal::new(digits, scale)).or_else(|| {
            let product = BigInt::from(self.digits) * other.digits;
            Decimal::nearest(&product, &big_power(scale), scale.min(MIN_PRODUCT_PLACES), scale)
        })
    }

    /// The quotient has at least the dividend's places, and as many more as it needs, up to 18.
    pub fn checked_div(self, other: Decimal) -> Option<Decimal> {
        if other.digits == 0 {
            return None;
        }
        let (dividend, divisor) = (big_power(other.scale) * self.digits, big_power(self.scale) * other.digits);
        Some(Decimal::nearest(&dividend, &divisor, self.scale, self.scale + QUOTIENT_PLACES)?.trimmed(self.scale))
    }

    /// The fraction with as many places from `least` to `most` as fit.
    fn nearest(dividend: &BigInt, divisor: &BigInt, least: u8, most: u8) -> Option<Decimal> {
        (least..=most.min(MAX_DIGITS)).rev().find_map(|scale| {
            Decimal::new(rounded_quotient(&(dividend * big_power(scale)), divisor).try_into().ok()?, scale)
        })
    }

    /// Appends a JSON number that has all the places of the scale.
    pub fn write_json(self, out: &mut Vec<u8>) {
        out.extend((self.digits < 0).then_some(b'-'));
        let (start, scale) = (out.len(), usize::from(self.scale));
        json::write_integer(out, self.digits.unsigned_abs());
        if scale > 0 {
            let zeros = (scale + 1).saturating_sub(out.len() - start);
            out.splice(start..start, std::iter::repeat_n(b'0', zeros));
            out.insert(out.len() - scale, b'.');
        }
    }
}

impl fmt::Display for Decimal {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let mut text = Vec::new();
        self.write_json(&mut text);
        out.write_str(&String::from_utf8_lossy(&text))
    }
}
