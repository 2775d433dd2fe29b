//! `regex-captures PATTERN FILE` finds a pattern's groups in each line, and prints how many there were. It is the least
//! that `parse_regex` could cost.

use std::io::{BufRead, BufReader};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [_, pattern, path] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: regex-captures PATTERN FILE".into());
    };
    let regex = regex::Regex::new(pattern)?;
    let mut groups = regex.capture_locations();
    let mut file = BufReader::with_capacity(512 << 10, std::fs::File::open(path)?);
    let (mut line, mut found) = (String::new(), 0);
    while file.read_line(&mut line)? > 0 {
        if regex.captures_read(&mut groups, line.trim_end_matches('\n')).is_some() {
            found += (1..groups.len()).filter_map(|group| groups.get(group)).count();
        }
        line.clear();
    }
    println!("{found}");
    Ok(())
}
