use serde_json::json;

use super::*;
use headgate_data::codec::{Chunk, Codec};

const EVENT: &str = r#"{"n":7,"f":2.5,"s":"Caf\u00e9","digits":"12","user":{"country":"DE"},"tags":["a","b"],"odd name":1,"nil":null,"interval":3,"date":"2026-03-04T05:06:07.5+01:00","big":123456789012345678901234567890,"e":3e-4,"tenant":"acme"}"#;

fn run(text: &str) -> Result<String, String> {
    let variables =
        json!({"min": 5, "limits": {"acme": 9}, "allowed": ["DE", "FR"], "hostile": "' OR 1=1 --", "bad": "("});
    let expression = Parsed::new(text)?.bind(&|name| variables.get(name).cloned().map(Arc::new))?;
    let mut chunk = Chunk::lines(Codec::Json, EVENT.into());
    chunk.provenance.file = Some("in.log".into());
    let batch = chunk.decode("n").events;
    let mut out = Vec::new();
    expression
        .write_json(batch.get(0).unwrap(), &Scope::new(86_400_000_000), &mut out)
        .map_err(|fault| fault.to_string())?;
    Ok(String::from_utf8(out).unwrap())
}

/// Each line is `expression => result`, where a result that starts with `!` is part of an error.
#[track_caller]
fn check(cases: &str) {
    for (text, wanted) in cases.lines().filter_map(|line| line.trim().rsplit_once(" => ")) {
        match (run(text), wanted.strip_prefix('!')) {
            (Err(error), Some(part)) => assert!(error.contains(part), "{text}: {error}"),
            (got, _) => assert_eq!(got.as_deref(), Ok(wanted), "{text}"),
        }
    }
}

#[test]
fn fields_and_variables() {
    check(
        r#"
        user.country => "DE"
        tags[2] => "b"
        tags[n - 6] => "a"
        tags[3] => null
        tags[0] => !numbered from 1
        "odd name" + interval => 4
        N => null
        n.x.y => null
        e => 3e-4
        $limits[tenant] + $limits.acme => 18
        $limits['other'] => null
        s = $hostile => false
        $hostile => "' OR 1=1 --"
        '$min' => "$min"
        $1 => !not a variable
        META('file') => "in.log"
        META('kafka.key') => null
    "#,
    );
}

#[test]
fn logic_has_three_values() {
    check(
        "
        nil = 1 OR n = 7 => true
        nil = 1 AND n = 7 => null
        nil = 1 AND n = 8 => false
        NOT nil = 1 => null
        n IN (1, NULL) => null
        n NOT IN (1, 2) => true
        user.country IN ($allowed) => true
        tenant IN ('a','b','c','d','e','f','g','h','acme') => true
        n BETWEEN $min AND 7 => true
        n NOT BETWEEN NULL AND 3 => true
        nil IS NOT DISTINCT FROM missing => true
        (nil = 1) IS NOT TRUE => true
        CASE WHEN nil = 1 THEN 1 WHEN n > 1 THEN 2 ELSE 1 / 0 END => 2
        CASE n WHEN 1 THEN 'one' END => null
        coalesce(nil, n, 1 / 0) => 7
        n AND true => !expected true or false, found the number 7
    ",
    );
}

#[test]
fn numbers_are_exact_or_an_error() {
    check(
        r#"
        n / 2 => 3.5
        -n % 4 * 2 => -6
        0.1 + 0.2 => 0.30000000000000004
        digits + 1 => 13
        digits > 9 => true
        digits > '9' => false
        s > 1 => !cannot compare the string "Café" with the number 1
        n / 0 => !division by zero
        9223372036854775807 + 1 => !overflows
        -9223372036854775808 => -9223372036854775808
        1e308 * 10 => !not a finite number
        9007199254740993 > 9007199254740992.0 => true
        big > 123456789012345678901234567889 => true
        big % 1000 => 890
        CAST(big AS VARCHAR) => "123456789012345678901234567890"
        CAST(f AS INT) => 3
        CAST(s AS INT) => !expected a number
        TRY_CAST(s AS DOUBLE) => null
        'yes'::BOOLEAN => true
        round(1.256, 2) => 1.26
        round(1250, -2) => 1300
        floor(-f) + ceil(f) + abs(-1) + sign(n) => 2.0
        sqrt(-1) => !not a finite number
        greatest(1, nil, f) => 2.5
    "#,
    );
}

#[test]
fn text_patterns_and_hashes() {
    check(
        r#"
        upper(s) || '-' || n => "CAFÉ-7"
        s || nil => null
        concat_ws('/', 'a', nil, 1) => "a/1"
        length(s) + length(tags) => 6
        lower(n) => !lower: expected a string
        SUBSTRING(s FROM 3 FOR 5) => "fé"
        left(s, 2) || right(s, 1) || lpad('7', 3, '0') => "Caé007"
        TRIM(LEADING 'x' FROM 'xax') => "ax"
        POSITION('é' IN s) => 4
        split_part('a.b.c', '.', -1) => "c"
        split('a,b', ',')[2] => "b"
        replace('aXbX', 'X', '--') => "a--b--"
        repeat('ab', 100000000) => !larger than 16 MiB
        s LIKE 'C_f%' AND s NOT LIKE 'c%' AND s ILIKE '%É' AND '' LIKE '%' => true
        'a.c' LIKE 'a!%c' ESCAPE '!' => false
        regexp_replace('ab-cd', '(\w+)-(?<tail>\w+)', '$tail-$1') => "cd-ab"
        regexp_extract('id=42', 'id=(\d+)', 1) => "42"
        regexp_like(s, tags[1]) => true
        regexp_like(s, $bad) => !not a valid pattern: unclosed group
        md5('abc') => "900150983cd24fb0d6963f7d28e17f72"
        left(sha256('abc'), 8) || left(sha1('abc'), 8) => "ba7816bfa9993e36"
        from_base64(to_base64(s)) => "Café"
        parse_json('{"a": [1, 2]}').a = ARRAY[1, 2] => true
        contains(tags, 'b') => true
    "#,
    );
}

#[test]
fn times() {
    check(
        r#"
        now() => "1970-01-02T00:00:00Z"
        CAST(date AS TIMESTAMP) + INTERVAL '1' HOUR => "2026-03-04T05:06:07.500Z"
        date > TIMESTAMP '2026-03-04 04:00:00' => true
        date_trunc('week', date) => "2026-03-02T00:00:00Z"
        date_trunc('quarter', date) => "2026-01-01T00:00:00Z"
        EXTRACT(HOUR FROM date) => 4
        epoch_ms(CAST(1500 AS TIMESTAMP)) => 1500
        date_diff('minutes', from_unixtime(0), now()) => 1440
        strftime(strptime('04/Mar/2026:10:00:00 +0200', '%d/%b/%Y:%T %z'), '%F %R') => "2026-03-04 08:00"
        strftime(strptime('0987-01-02 03:04', '%F %R'), '%Y/%m/%d é %H:%M') => "0987/01/02 é 03:04"
        strftime(strptime('2026-12-31 23:59', '%F %R'), '%Y%m%d%H%M') => "202612312359"
        strftime(now(), '%Q') => !expected a time format
        if(true, 1, strptime('x', '%Y %-f')) => !`%-f` is not part of one
        strptime('2025', concat('%Y', '%')) => !`%` is not part of one
        strftime(date, '%S.%g %f %n %.f %z %Z %-d%%') => "07.500 500000 500000000 .500 +0000 UTC 4%"
        strptime('05.75', '%S.%f') => "1900-01-01T00:00:05.750Z"
        strptime('05,123456789', '%S,%f') => "1900-01-01T00:00:05.123456Z"
        strptime('05.7501', '%S.%g') => !expected a time in the format
        strptime('2025-03-01-17', '%Y-%m-%d-%H') => "2025-03-01T17:00:00Z"
        strptime('2025-03 +02', '%Y-%m %z') => "2025-02-28T22:00:00Z"
        strptime('2025 -02:30:15', '%Y %z') => "2025-01-01T02:30:15Z"
        strptime('2025Z', '%Y%z') => "2025-01-01T00:00:00Z"
        strptime('2025 +0260', '%Y %z') => !expected a time in the format
        strptime('2025 (gmt)', '%Y (%Z)') => "2025-01-01T00:00:00Z"
        strptime('2025 +03', '%Y %Z') => "2024-12-31T21:00:00Z"
        strptime('2025 PDT', '%Y %Z') => !the time zone "PDT" is not known
        strptime('2025 GMT+2', '%Y %Z') => !expected a time in the format
        strptime('2025 -0700 MST', '%Y %z %Z') => "2025-01-01T07:00:00Z"
        strptime('68 3 PM', '%y %I %p') => "2068-01-01T15:00:00Z"
        strptime('69 060', '%y %j') => "1969-03-01T00:00:00Z"
        strptime('Mon Mar  1 2025', '%a %b %d %Y') => "2025-03-01T00:00:00Z"
        strptime('2025 10 3', '%G %V %u') => "2025-03-05T00:00:00Z"
        strptime('2025 10', '%Y %U') => "2025-03-09T00:00:00Z"
        strptime('1740848645.5 +0200', '%s.%f %z') => "2025-03-01T17:04:05.500Z"
        strptime('2025-02-29', '%F') => !expected a time in the format
        now() + INTERVAL '1' MONTH => "1970-02-02T00:00:00Z"
    "#,
    );
}

#[test]
fn what_cannot_run_is_refused_by_name() {
    check(
        "
        lowr(s) => !did you mean `lower`?
        lower(s, s) => !takes 1 argument, not 2
        n > => !expected an expression, found the end
        n 1 => !expected an operator or the end, found 1 at character 3
        s = ${env:REGION} => !put it under `variables`
        n IN (SELECT 1) => !is not supported
        lower(s) OVER () => !is not supported
    ",
    );
}

#[test]
fn depth_is_limited_whatever_the_shape() {
    let deep = || {
        assert_eq!(run(&vec!["1"; 1_000].join("+")).as_deref(), Ok("1000"));
        let chains = format!("{}1{}", "1+(".repeat(400), format!("){}", "+1".repeat(900)).repeat(400));
        for text in [
            vec!["1"; 1_001].join("+"),
            vec!["1"; 400_000].join("+"),
            "(".repeat(100_000),
            "NOT ".repeat(5_000) + "true",
            chains,
        ] {
            assert!(run(&text).unwrap_err().contains("deeper than 1,000"));
        }
    };
    std::thread::Builder::new().stack_size(crate::STACK_SIZE).spawn(deep).unwrap().join().unwrap();
}

#[test]
fn every_function_is_in_the_manual() {
    let manual = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/reference/expressions.md"))
        .unwrap()
        .to_lowercase();
    let missing: Vec<_> = functions::names().filter(|name| !manual.contains(&format!("`{name}"))).collect();
    assert_eq!(missing, [""; 0]);
}

#[test]
fn decimals_are_exact() {
    check(
        r#"
        CAST('0.1' AS DECIMAL(5, 2)) + 0.2 => 0.30
        CAST(f AS DECIMAL(2, 0)) => 3
        CAST(-f AS DECIMAL(2, 0)) => -3
        CAST(1.005 AS DECIMAL(5, 2)) => 1.01
        CAST(-0.004 AS DECIMAL(5, 2)) => 0.00
        CAST(e AS DECIMAL(5, 5)) => 0.00030
        CAST(big AS DECIMAL(38, 8)) + 0.00000001 => 123456789012345678901234567890.00000001
        CAST(12345678901234567890.12 AS NUMERIC(22, 2)) * 3 => 37037036703703703670.36
        CAST(999.995 AS DECIMAL(5, 2)) => !fits DECIMAL(5, 2)
        TRY_CAST(s AS DECIMAL(5, 2)) => null
        CAST(1 AS DECIMAL(39, 0)) => !1 to 38 digits
        CAST(10 AS DECIMAL(4, 2)) / 4 => 2.50
        CAST(2 AS DECIMAL(4, 2)) / -3 => -0.66666666666666666667
        CAST(2 AS DECIMAL(4, 2)) / 0 => !division by zero
        CAST(7.5 AS DECIMAL(4, 1)) % 2 => 1.5
        CAST(big AS DECIMAL(38, 0)) * big => !more than 38 digits
        CAST(1.5 AS DECIMAL(38, 30)) * CAST(2 AS DECIMAL(38, 30)) => 3.0000000000000000000000000000000000000
        CAST(big AS DECIMAL(38, 0)) > CAST(0.5 AS DECIMAL(38, 38)) => true
        CAST(2.50 AS DECIMAL(4, 2)) = f => true
        round(CAST(2.345 AS DECIMAL(5, 3)), 2) => 2.35
        floor(CAST(-2.1 AS DECIMAL(5, 3))) => -3
        CAST(CAST(2.5 AS DECIMAL(5, 3)) AS VARCHAR) => "2.500"
        CAST(f AS DECIMAL) => 2.5
        trunc(19.99, 2) => 19.99
        round(1e21, 2) = 1e21 => true
        round(1250, -2) => 1300
        CAST('9007199254740993.0' AS BIGINT) => 9007199254740993
        big + 1 => 123456789012345678901234567891
    "#,
    );
}

#[test]
fn decimal_arithmetic_agrees_with_whole_numbers() {
    let mut random = fastrand::Rng::with_seed(3);
    for _ in 0..5_000 {
        let mut number = || Decimal::new(random.i128(-1_000_000_000..1_000_000_000), random.u8(0..9)).unwrap();
        let (left, right) = (number(), number());
        let scaled = |number: Decimal, places: u8| number.digits() * 10_i128.pow((places - number.scale()).into());
        assert_eq!(Decimal::parse(left.to_string().as_bytes(), None).map(|it| scaled(it, 8)), Some(scaled(left, 8)));
        assert_eq!(left.compare(right), scaled(left, 8).cmp(&scaled(right, 8)));
        assert_eq!(scaled(left.checked_add(right).unwrap(), 8), scaled(left, 8) + scaled(right, 8));
        let product = left.checked_mul(right).unwrap();
        assert_eq!(scaled(product, 16), scaled(left, 8) * scaled(right, 8));
        assert!(product.checked_div(right).unwrap().compare(left).is_eq(), "{product} / {right}");
    }
}

#[test]
fn dates_months_and_zones() {
    check(
        r#"
        CAST(date AS DATE) => "2026-03-04"
        DATE '2026-03-01' - 1 => "2026-02-28"
        DATE '2026-03-01' - DATE '2025-03-01' => 365
        DATE '2026-03-04' < date => true
        current_date => "1970-01-02"
        TIMESTAMP '2026-01-31 10:00' + INTERVAL '1' MONTH => "2026-02-28T10:00:00Z"
        DATE '2024-02-29' - 2 * INTERVAL '1' YEAR => "2022-02-28T00:00:00Z"
        date_diff('month', '2026-01-31', '2026-03-30') => 1
        date_diff('year', '2026-03-01', '2024-02-29') => -2
        date_diff('fortnight', date, date) => !a unit of time
        extract(epoch FROM date) => 1772597167.5
        date AT TIME ZONE 'Asia/Tokyo' => "2026-03-04T13:06:07.500"
        TIMESTAMP '2026-07-01 12:00' AT TIME ZONE 'Europe/Berlin' => "2026-07-01T10:00:00Z"
        '2026-03-29 02:30' AT TIME ZONE 'Europe/Berlin' => "2026-03-29T01:30:00Z"
        substr(date, 1, 19)::TIMESTAMP AT TIME ZONE 'Asia/Tokyo' => "2026-03-03T20:06:07Z"
        (TRY_CAST(substr(date, 1, 19) AS TIMESTAMP)) AT TIME ZONE 'Asia/Tokyo' => "2026-03-03T20:06:07Z"
        TRY_CAST(s AS TIMESTAMP) AT TIME ZONE 'Asia/Tokyo' => null
        substr(date, 1, 19)::TIMESTAMPTZ AT TIME ZONE 'Asia/Tokyo' => "2026-03-04T14:06:07"
        date::TIMESTAMP AT TIME ZONE 'Asia/Tokyo' => "2026-03-04T13:06:07.500"
        hour(date AT TIME ZONE '-08:00') => 20
        date_trunc('day', date AT TIME ZONE 'Asia/Tokyo') AT TIME ZONE 'Asia/Tokyo' => "2026-03-03T15:00:00Z"
        date_trunc('day', '2026-03-29T20:00:00Z', 'Europe/Berlin') => "2026-03-28T23:00:00Z"
        date_trunc('hour', '2026-10-25T01:30:00Z', 'Europe/Berlin') => "2026-10-25T01:00:00Z"
        strftime('2026-07-01T10:00:00Z', '%H:%M %Z %z', 'Europe/Berlin') => "12:00 CEST +0200"
        strptime('01.07.2026 12:00', '%d.%m.%Y %H:%M', 'Europe/Berlin') => "2026-07-01T10:00:00Z"
        strptime('2026-10-25 02:30 CET', '%F %R %Z', 'Europe/Berlin') => "2026-10-25T01:30:00Z"
        strptime('2026-07-01 12:00+0000', '%F %R%z', 'Europe/Berlin') => "2026-07-01T12:00:00Z"
        date AT TIME ZONE 'Mars/Olympus' => !is not known
        date_trunc('day', date, '../../etc/passwd') => !is not known
    "#,
    );
}

#[test]
fn flinks_names_and_constructors() {
    check(
        r#"
        DATE_FORMAT(date, 'yyyy-MM-dd''T''HH:mm:ss.SSS ''at'' h a %') => "2026-03-04T04:06:07.500 at 4 AM %"
        DATE_FORMAT(date, 'YYYY') => !`YYYY` is not supported
        TO_TIMESTAMP('04/03/2026 05:06', 'dd/MM/yyyy HH:mm') => "2026-03-04T05:06:00Z"
        TO_TIMESTAMP_LTZ(1500, 3) => "1970-01-01T00:00:01.500Z"
        TO_TIMESTAMP_LTZ(1772597167000001, 6) => "2026-03-04T04:06:07.000001Z"
        TO_DATE('20260304', 'yyyyMMdd') => "2026-03-04"
        [YEAR(date), MONTH(date), DAYOFMONTH(date), DAYOFWEEK(date), HOUR(date), MINUTE(date)] => [2026,3,4,4,4,6]
        UNIX_TIMESTAMP('1970-01-01 00:01:00') => 60
        TIMESTAMPDIFF(HOUR, '2026-03-04', date) => 4
        TIMESTAMPADD(MONTH, 1, '2026-01-31') => "2026-02-28T00:00:00Z"
        FLOOR(date TO HOUR) => "2026-03-04T04:00:00Z"
        CONVERT_TZ('2026-07-01 12:00:00', 'UTC', 'Europe/Berlin') => "2026-07-01 14:00:00"
        [SPLIT_INDEX('a/b', '/', 1), SPLIT_INDEX('a/b', '/', 2), LOCATE('b', 'ab')] => ["b",null,2]
        JSON_VALUE('{"a": [1, {"b c": true}]}', '$.a[1]."b c"') => "true"
        [JSON_VALUE(user, '$.country'), JSON_VALUE(s, '$'), JSON_VALUE(user, '$')] => ["DE",null,null]
        JSON_QUERY('{"a":[1]}', '$.a') => "[1]"
        JSON_VALUE(user, '$.*') => !with no wildcard
        {'n': n, "odd name": tags, none: nil} => {"n":7,"odd name":["a","b"],"none":null}
        JSON_OBJECT(KEY 'a' VALUE n, 'b': 1) => {"a":7,"b":1}
        json_object('a') => !names and values in turn
        tags || ARRAY[9] => ["a","b",9]
        random() BETWEEN 0 AND 1 AND random() <> random() => true
    "#,
    );
}

#[test]
fn a_condition_holds_for_the_same_events_in_a_batch_as_one_by_one() {
    fn condition(rng: &mut fastrand::Rng, depth: usize) -> String {
        let leaves = ["a > 2", "a <= 1.5", "b = 'x'", "b <> 'x'", "b = 1", "a < b", "a IS NULL", "c >= 0"];
        match rng.usize(..if depth == 0 { 1 } else { 4 }) {
            0 => leaves[rng.usize(..leaves.len())].into(),
            1 => format!("NOT ({})", condition(rng, depth - 1)),
            kind => {
                format!("({} {} {})", condition(rng, depth - 1), ["AND", "OR"][kind - 2], condition(rng, depth - 1))
            }
        }
    }
    let values = ["1", "3", "1.5", "-4", "2e0", "null", r#""x""#, r#""\u0078""#, r#""y""#, r#""3""#, "true", "[1]"];
    for seed in 0..300 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (text, count) = (condition(&mut rng, 3), rng.usize(..200));
        let mut value = || values[rng.usize(..values.len())];
        let lines: String =
            (0..count).map(|id| format!("{{\"id\":{id},\"a\":{},\"b\":{}}}\n", value(), value())).collect();
        let batch = Chunk::lines(Codec::Json, lines.into()).decode("n").events;
        let (term, scope) = (Parsed::new(&text).unwrap().bind(&|_| None).unwrap().into_term(), Scope::new(0));
        let mut singly: Vec<_> =
            batch.iter().map(|event| (term.holds(&Row::new(event, &scope)).ok(), event.bytes())).collect();
        let mut selected = Vec::new();
        term.select(&batch, &mut Scope::new(0), |event, outcome| selected.push((outcome.ok(), event.bytes())));
        for outcomes in [&mut singly, &mut selected] {
            outcomes.sort_by_key(|&(outcome, _)| outcome);
        }
        assert_eq!(selected, singly, "{text}");
    }
}
