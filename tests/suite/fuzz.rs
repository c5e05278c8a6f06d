//! Our own parsers, fed with pieces of their languages in any order. None may panic, and what one accepts must read
//! back the same. `scripts/fuzz` runs these for longer.

use std::fmt::{Debug, Display};
use std::str::FromStr;

use allot_config::{Role, Settings, Sources, Token};
use allot_core::{Amount, Constraint, Cpus, Mib, TaskSet};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

const NUMBERS: &str = "0 1 2 3 7 10 00 255 65536 4294967295 4294967296 18446744073709551615 18446744073709551616 \
                       9999999999999999 10000000000000000 340282366920938463463374607431768211456 - + . e E / _";

fn text(pieces: &str, most: usize) -> impl Strategy<Value = String> + use<> {
    let pieces: Vec<String> =
        pieces.split(' ').chain(NUMBERS.split(' ')).chain([" ", "\n", "é", "\0"]).map(Into::into).collect();
    vec(prop_oneof![20 => select(pieces), 1 => any::<char>().prop_map(String::from)], 0..most)
        .prop_map(|it| it.concat())
}

fn reads_back<T: FromStr<Err: Display> + Display + PartialEq + Debug>(text: &str) {
    match text.parse::<T>() {
        Ok(value) => assert_eq!(value.to_string().parse::<T>().map_err(|it| it.to_string()), Ok(value)),
        Err(error) => assert!(!error.to_string().is_empty()),
    }
}

fn keys() -> Vec<String> {
    let page = allot_config::reference_page();
    let keys = page.split('`').filter(|word| word.starts_with("spark.") && !word.contains([' ', '*']));
    // Those would have files read.
    let keys = keys.filter(|key| !key.ends_with("File") && !key.ends_with("ConfDir"));
    keys.map(|key| key.replace("{name}", "gpu").replace("<name>", "gpu").replace("NAME", "gpu")).collect()
}

fn look_at(settings: &Settings) {
    let _ = (settings.master(|_| "/absent".into()), settings.worker(), settings.masters(), settings.properties());
    let _ = (settings.command(), settings.array(), settings.spark(), settings.driver(), settings.priority());
}

const ROLES: [Role; 6] = [Role::Master, Role::Worker, Role::Client, Role::Command, Role::Driven, Role::Driver];

proptest! {
    #[test]
    fn amounts(text in text("g m k t b ib p NaN inf", 5)) {
        reads_back::<Amount>(&text);
        reads_back::<Cpus>(&text);
        let _ = (text.parse::<Mib>(), allot_config::parse_memory(&text));
        let _ = allot_config::parse_duration(&text);
    }

    #[test]
    fn ranges(text in text(", , - - : %", 8)) {
        reads_back::<TaskSet>(&text);
    }

    #[test]
    fn constraints(text in text("gpu. gpu.model gpu.memory host = != ~ !~ >= <= > < | , A100 g true", 6)) {
        for constraint in Constraint::list(&text).unwrap_or_default() {
            assert_eq!(Constraint::list(&constraint.to_string()), Ok(vec![constraint]));
        }
    }

    #[test]
    fn tokens(secret in any::<[u8; 24]>(), at in 0..87_usize, cut in 0..3_usize, put in text("a F allot", 3)) {
        let (token, mut text) = (Token::new(b"certificate", secret), Token::new(b"certificate", secret).reveal());
        assert_eq!(text.parse(), Ok(token.clone()));
        text.replace_range(at..(at + cut).min(text.len()), &put);
        match text.parse::<Token>() {
            Ok(read) => assert_eq!(read.reveal(), text.trim().to_lowercase()),
            Err(error) => assert!(!error.to_string().contains(&token.pin())),
        }
    }

    #[test]
    fn values_of_settings(pairs in vec((select(keys()), text("g m s min d ms true , = : gpu ETCD [ ] ( spark://", 4)), 1..4)) {
        look_at(&Settings::load(&Sources::new(&ROLES).embedded("here", pairs)).unwrap());
    }

    #[test]
    fn files_of_settings(text in text("\\ \\ \\u \\u00 \\ud83d \\ude00 # ! = : \r \t \u{feff} \" spark.worker.timeout", 20)) {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        match Settings::load(&Sources::new(&ROLES).file(file.path())) {
            Ok(settings) => look_at(&settings),
            Err(error) => assert!(error.to_string().contains(file.path().to_str().unwrap()), "{error}"),
        }
    }
}
