//! The library functions whose arguments can cost far more stack, memory or time than their own size, each with a check.
//!
//! Every other function is linear in its arguments, or has a limit of its own. `tests/blackbox/script_limits.rs` calls
//! them all.

mod decoding;
mod grok;
mod parsing;
mod structure;
mod text;

use vrl::prelude::{ArgumentList, TypeState, Value};

use super::limits::LimitCheck;

/// The values of the checked parameters, in the order of [`Rule::parameters`]. One that is not given is null.
pub(super) type Arguments = [Value; 4];
pub(super) type Check = fn(&Arguments) -> LimitCheck;

pub(super) struct Rule {
    pub parameters: &'static [&'static str],
    pub check: Check,
}

pub(super) fn rule(function: &str) -> Option<Rule> {
    let (parameters, check): (&[&str], Check) = match function {
        "decode_gzip" => (&["value"], decoding::gzip),
        "decode_zlib" => (&["value"], decoding::zlib),
        "decode_zstd" => (&["value"], decoding::zstd),
        "decode_snappy" => (&["value"], decoding::snappy),
        "decode_lz4" => (&["value", "buf_size", "prepended_size"], decoding::lz4),
        "decode_punycode" | "encode_punycode" => (&["value"], decoding::punycode),
        "parse_json" | "parse_csv" | "parse_tokens" | "parse_query_string" => (&["value"], parsing::document),
        "parse_cbor" => (&["value"], parsing::cbor),
        "parse_ruby_hash" => (&["value"], parsing::ruby_hash),
        "parse_xml" => (&["value", "attr_prefix", "text_key"], parsing::xml),
        "parse_yaml" => (&["value"], parsing::yaml),
        "parse_groks" => (&["value"], grok::nested),
        "parse_influxdb" => (&["value"], parsing::influxdb),
        "parse_duration" => (&["value"], parsing::duration),
        "parse_key_value" => (&["value", "key_value_delimiter", "field_delimiter"], parsing::key_value),
        "parse_logfmt" => (&["value"], parsing::key_value),
        "parse_regex" => (&["value", "pattern"], text::first_captures),
        "parse_regex_all" => (&["value", "pattern"], text::all_captures),
        "replace" => (&["value", "pattern", "with", "count"], text::replace),
        "sieve" => (&["value", "permitted_characters", "replace_single", "replace_repeated"], text::sieve),
        "split" => (&["value", "pattern", "limit"], text::split),
        "chunks" => (&["value", "chunk_size"], text::chunks),
        "join" => (&["value", "separator"], text::join),
        "find" => (&["value", "pattern"], text::find),
        "contains_all" => (&["value", "substrings"], text::contains_all),
        "strip_ansi_escape_codes" => (&["value"], text::strip_ansi_escape_codes),
        "format_number" => (&["scale"], text::format_number),
        "abs" => (&["value"], text::abs),
        "set" => (&["value", "path"], structure::set),
        "zip" => (&["array_0"], structure::zip),
        "flatten" => (&["value", "separator"], structure::flatten),
        "unflatten" => (&["value", "separator", "recursive"], structure::unflatten),
        "encode_json" => (&["value", "pretty"], structure::encode_json),
        "encode_logfmt" => (&["value"], structure::encode_key_value),
        "encode_key_value" => (&["value", "key_value_delimiter", "field_delimiter"], structure::encode_key_value),
        // These are limited as their closures give results.
        "map_values" => (&["recursive"], accept),
        "map_keys" | "replace_with" => (&[], accept),
        _ => return None,
    };
    Some(Rule { parameters, check })
}

/// The check for one call. Two functions need theirs only in some of their forms.
pub(super) fn check_of_call(function: &str, rule: &Rule, arguments: &ArgumentList, state: &TypeState) -> Check {
    let has_filter = |filters: &[&str]| {
        let constant = |name| Some(arguments.optional(name)?.resolve_constant(state)?.to_string());
        let patterns: String = ["patterns", "aliases"].into_iter().filter_map(constant).collect();
        filters.iter().any(|filter| patterns.contains(filter))
    };
    match function {
        "zip" if arguments.optional("array_1").is_some() => accept,
        "parse_groks" if !has_filter(&["rubyhash", "xml"]) => {
            if has_filter(&["json", "keyvalue", "querystring"]) {
                grok::keys
            } else {
                accept
            }
        }
        _ => rule.check,
    }
}

pub(super) fn accept(_: &Arguments) -> LimitCheck {
    Ok(())
}
