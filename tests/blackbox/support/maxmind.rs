//! Writes a small MaxMind database of IPv4 networks.

use std::net::Ipv4Addr;

use serde_json::{Value, json};

#[derive(Clone, Copy)]
enum Record {
    Empty,
    Node(usize),
    Data(usize),
}

/// Sizes must be under 29, and whole numbers must fit 32 bits.
fn encode(value: &Value, out: &mut Vec<u8>) {
    let mut head = |kind: u8, size: usize| {
        assert!(size < 29);
        out.extend(if kind < 8 { vec![kind << 5 | size as u8] } else { vec![size as u8, kind - 7] });
    };
    match value {
        Value::Null => panic!("the format has no null"),
        Value::Bool(flag) => head(14, usize::from(*flag)),
        Value::String(text) => {
            head(2, text.len());
            out.extend(text.bytes());
        }
        Value::Number(number) if number.is_f64() => {
            head(3, 8);
            out.extend(number.as_f64().unwrap().to_be_bytes());
        }
        Value::Number(number) => {
            head(6, 4);
            out.extend((number.as_u64().unwrap() as u32).to_be_bytes());
        }
        Value::Array(items) => {
            head(11, items.len());
            for item in items {
                encode(item, out);
            }
        }
        Value::Object(members) => {
            head(7, members.len());
            for (name, member) in members {
                encode(&json!(name), out);
                encode(member, out);
            }
        }
    }
}

/// Each network is an address, the length of its prefix, and its record. They must not overlap.
pub fn database(networks: &[(Ipv4Addr, u32, Value)]) -> Vec<u8> {
    let (mut nodes, mut data) = (vec![[Record::Empty; 2]], Vec::new());
    for (address, prefix, record) in networks {
        let side = |bit: u32| (address.to_bits() >> (31 - bit) & 1) as usize;
        let mut node = 0;
        for bit in 0..prefix - 1 {
            if let Record::Node(next) = nodes[node][side(bit)] {
                node = next;
            } else {
                nodes[node][side(bit)] = Record::Node(nodes.len());
                node = nodes.len();
                nodes.push([Record::Empty; 2]);
            }
        }
        nodes[node][side(prefix - 1)] = Record::Data(data.len());
        encode(record, &mut data);
    }
    let number = |record: &Record| match *record {
        Record::Empty => nodes.len(),
        Record::Node(index) => index,
        Record::Data(offset) => nodes.len() + 16 + offset,
    };
    let mut file: Vec<_> = nodes.iter().flatten().flat_map(|record| (number(record) as u32).to_be_bytes()).collect();
    file.extend([0; 16].into_iter().chain(data).chain(*b"\xab\xcd\xefMaxMind.com"));
    let texts = json!({"database_type": "Test", "description": {"en": "Test"}, "languages": ["en"]});
    // Readers insist on the width of each of these numbers. Each has its type and its size of one byte in front.
    let numbers: [(&str, &[u8]); 6] = [
        ("binary_format_major_version", &[0xa1, 2]),
        ("binary_format_minor_version", &[0xa1, 0]),
        ("ip_version", &[0xa1, 4]),
        ("record_size", &[0xa1, 32]),
        ("node_count", &[0xc1, nodes.len().try_into().unwrap()]),
        ("build_epoch", &[0x01, 0x02, 1]),
    ];
    let start = file.len();
    encode(&texts, &mut file);
    file[start] += numbers.len() as u8;
    for (name, number) in numbers {
        encode(&json!(name), &mut file);
        file.extend(number);
    }
    file
}
