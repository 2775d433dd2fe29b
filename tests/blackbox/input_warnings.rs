//! Input that is likely misread gets one warning that names the cause, and clean input gets none.

use crate::support::*;

fn warnings(codec: &str, query: &str, input: &[u8]) -> Vec<String> {
    let config = json!({
        "sources": {"t": {"type": "stdin", "codec": codec}},
        "operators": {"q": {"type": "sql", "query": query}},
        "sinks": {"out": {"type": "discard", "from": ["q", "q.err", "t.err"]}},
    });
    let log = Sandbox::new().run(&config.to_string(), input, 0).stderr;
    log.lines().filter(|line| line.contains("WARN")).map(Into::into).collect()
}

#[test]
fn each_doubt_is_named_once() {
    const ALL: &str = "SELECT * FROM t";
    let cases: [(&str, &str, &[u8], &str); 14] = [
        ("csv", "SELECT max(n) AS m FROM t", b"n\n9\n100\n25\n", r#""100" comes before "9", since both are text"#),
        ("csv", "SELECT * FROM t WHERE a > b", b"a,b\n9,100\n200,30\n", "cast with `::DOUBLE`"),
        ("csv", "SELECT * FROM t WHERE ts > '2024-03-01T09:00:00Z'", b"ts\n2024-03-01 10:00:00\n", "`::TIMESTAMP`"),
        ("json", "SELECT ts::TIMESTAMP AS at FROM t", b"{\"ts\":1709287205}\n{\"ts\":1709287206}\n", "`from_unixtime`"),
        ("csv", "SELECT host FROM t", b"Host,n\na,5\n", "`host` is NULL, since the event's field is spelt `Host`"),
        ("csv", ALL, b"a,5\nb,6\n", "the CSV header is taken to be `a`, `5`, and it holds a number"),
        ("csv", ALL, b"ua\nx (a; b)\ny (c; d)\n", "`ua` above it is skipped as a title"),
        ("csv", ALL, b"host;amount, EUR\na;5,5\n", "taken to be ';', but ',' fits too"),
        ("csv", ALL, b"host;n\na;20.000\nb;30.000\n", "`20.000` has a decimal point"),
        ("csv", ALL, b"a\tb\n1\t\"open\n2\tx\n3\t5\"\n", "set `quoting: false`"),
        ("json", ALL, b"a,b\n1,2\n", "set `codec` to `csv` or `text`"),
        ("text", ALL, b"BZh91AY&SYabc\n", "looks like bzip2"),
        ("text", ALL, b"a\0b\0\n\0", "NUL bytes"),
        ("text", ALL, b"caf\xe9\n", "not all UTF-8"),
    ];
    for (codec, query, input, part) in cases {
        let found = warnings(codec, query, input);
        assert!(matches!(&found[..], [only] if only.contains(part)), "{part}: {found:?}");
    }
}

#[test]
fn clean_input_raises_none() {
    let query =
        "SELECT max(n::DOUBLE) AS m, min(ts) AS first, max(from_unixtime(s)) AS last FROM t WHERE absent IS NULL";
    let input = b"n;ts;s\n9;2024-03-01T10:00:00Z;1709287205\n100.5;2024-03-01T09:00:00+01:00;2000000\n";
    assert_eq!(warnings("csv", query, input), [""; 0]);
}
