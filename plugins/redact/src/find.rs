//! Finds email addresses and payment card numbers in text.

use std::ops::Range;

pub(crate) fn emails(text: &str, found: &mut Vec<Range<usize>>) {
    for (at, _) in text.match_indices('@') {
        let start =
            text[..at].trim_end_matches(|letter: char| letter.is_alphanumeric() || "._%+-'".contains(letter)).len();
        let after = &text[at + 1..];
        let length = after
            .find(|letter: char| !letter.is_alphanumeric() && letter != '.' && letter != '-')
            .unwrap_or(after.len());
        let domain = after[..length].trim_end_matches(['.', '-']);
        let has_suffix = domain
            .rsplit_once('.')
            .is_some_and(|(_, suffix)| suffix.len() > 1 && suffix.starts_with(char::is_alphabetic));
        if start < at && has_suffix {
            found.push(start..at + 1 + domain.len());
        }
    }
}

/// 13 to 19 digits, perhaps grouped by spaces or hyphens, that start as an issuer's do and pass the Luhn check.
pub(crate) fn cards(text: &str, found: &mut Vec<Range<usize>>) {
    let bytes = text.as_bytes();
    let is_word = |at: usize| bytes.get(at).is_some_and(u8::is_ascii_alphanumeric);
    for start in (0..bytes.len().saturating_sub(12))
        .filter(|&at| matches!(bytes[at], b'2'..=b'6') && !is_word(at.wrapping_sub(1)))
    {
        let mut digits = [0; 19];
        let mut count = 0;
        let mut at = start;
        while count < digits.len() && bytes.get(at).is_some_and(u8::is_ascii_digit) {
            digits[count] = bytes[at] - b'0';
            count += 1;
            at += 1;
            if count >= 13 && !is_word(at) && is_card(&digits[..count]) {
                found.push(start..at);
            }
            at += usize::from(matches!(bytes.get(at), Some(b' ' | b'-')));
        }
    }
}

fn is_card(digits: &[u8]) -> bool {
    let weigh =
        |(place, &digit): (usize, &u8)| u32::from(if place % 2 == 1 { digit * 2 % 10 + digit / 5 } else { digit });
    // Cards that start with 2 go on with 2 to 7, which tells them from timestamps such as 20260101120000.
    (digits[0] != 2 || (2..=7).contains(&digits[1]))
        && digits.iter().rev().enumerate().map(weigh).sum::<u32>() % 10 == 0
}
