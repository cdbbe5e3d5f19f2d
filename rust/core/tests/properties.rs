//! Seeded properties of the core through its public interface. The scheduler is held against its
//! reference in the Python tests.

use loopledger_core::condition::Condition;
use loopledger_core::journal::{Restorer, Saved, write_checkpoint};
use loopledger_core::json::{self, Dialect, Printer};
use loopledger_core::ledger::{Ledger, Retention, Stamp};
use loopledger_core::path::Path;
use loopledger_core::plain::{Plain, PlainLeaf};
use loopledger_core::route::Route;
use loopledger_core::short_id::{self, ShortId};
use loopledger_core::tape::Shelf;
use loopledger_core::value::{Array, Element, Kind, Leaf};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const IN_MEMORY: Retention = Retention { window_only: false, spill: |_| None };

fn texts() -> impl Strategy<Value = Plain> {
    let long =
        (any::<char>(), 4000..5000usize).prop_map(|(letter, count)| String::from(letter).repeat(count));
    prop_oneof![9 => any::<String>(), 1 => long].prop_map(|text| Plain::text(text.as_bytes()))
}

fn with_unique_keys(mut entries: Vec<(Plain, Plain)>) -> Plain {
    let mut seen = Vec::new();
    entries.retain(|(key, _)| {
        !seen.contains(key) && {
            seen.push(key.clone());
            true
        }
    });
    Plain::map(entries)
}

fn json_scalars() -> impl Strategy<Value = Plain> {
    prop_oneof![
        Just(Plain::Null),
        any::<bool>().prop_map(Plain::bool),
        any::<i64>().prop_map(Plain::Int),
        any::<f64>().prop_map(Plain::float),
        texts(),
    ]
}

fn values() -> impl Strategy<Value = Plain> {
    let scalar = prop_oneof![
        5 => json_scalars(),
        1 => any::<u128>().prop_map(|number| Plain::integer(number.into())),
        1 => prop::sample::select(&[f64::NAN, f64::INFINITY, f64::NEG_INFINITY, -0.0]).prop_map(Plain::float),
        1 => any::<Vec<u8>>().prop_map(|bytes| Plain::Bytes(PlainLeaf::binary(&bytes))),
        1 => any::<Vec<u8>>().prop_map(|bytes| Array::value(Element::UInt8, &[bytes.len()], PlainLeaf::binary(&bytes))),
    ];
    scalar.prop_recursive(4, 24, 4, move |inner| {
        let keys = prop_oneof![3 => texts(), 1 => Just(Plain::key(b"$")), 1 => inner.clone()];
        let kinds = prop::sample::select(&[Kind::Object, Kind::Encoded]);
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Plain::list),
            prop::collection::vec((keys, inner.clone()), 0..4).prop_map(with_unique_keys),
            (kinds, texts(), inner).prop_map(|(kind, note, form)| Plain::noted(kind, note, form)),
        ]
    })
}

fn json_documents() -> impl Strategy<Value = serde_json::Value> {
    let scalar = json_scalars().prop_map(|scalar| serde_json::from_slice(&json::dump(&scalar)).unwrap());
    scalar.prop_recursive(4, 24, 4, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(serde_json::Value::from),
            prop::collection::vec((any::<String>(), inner), 0..4).prop_map(serde_json::Value::from_iter),
        ]
    })
}

fn strict(value: &Plain) -> Vec<u8> {
    let shelf = Shelf::new(IN_MEMORY.spill);
    let mut printer = Printer::new(Dialect::Strict, &shelf);
    printer.whole(value);
    printer.out
}

fn read(ledger: &mut Ledger<PlainLeaf>, text: &str) -> Option<Plain> {
    let mut path = Path::parse(text).unwrap();
    path.resolve(|_| Some(0));
    ledger.read(&path).ok()
}

/// Whether a checkpoint opens whose second record has these members.
fn opens(short_id: &str, outputs: &str, started_at: &str, timestamp: &str) -> bool {
    let record = |short_id: &str, outputs: &str, started_at: &str, timestamp: &str| {
        format!(
            r#"{{"short_id":"{short_id}","execution_index":0,"outputs":{outputs},"started_at":{started_at},"timestamp":{timestamp},"route":[3]}}"#
        )
    };
    let (first, second) = (record("b", "{}", "0", "0"), record(short_id, outputs, started_at, timestamp));
    let digest = "1".repeat(32);
    let text = format!(
        r#"{{"format":2,"short_id_counter":9,"input":{{}},"executions":{{"x":[{first}],"y":[{second}]}},"journal":[],"values":{{"{digest}":"large"}}}}"#
    );
    Saved::from_checked_checkpoint::<PlainLeaf>(text.as_bytes()).is_ok()
}

#[test]
fn a_checkpoints_records_are_checked() {
    let referring = |tag: &str, digit: &str| format!(r#"{{"v":{{"$":["{tag}","{}"]}}}}"#, digit.repeat(32));
    for outputs in ["{}", "null", &referring("value", "1")] {
        assert!(opens("a", outputs, "-5", "7"), "{outputs}");
    }
    for outputs in ["[]", "1", &referring("value", "2"), &referring("extends", "1")] {
        assert!(!opens("a", outputs, "-5", "7"), "{outputs}");
    }
    // Taken, not below the counter, and the largest `u64`.
    for short_id in ["b", "j", &ShortId::new(u64::MAX).to_string()] {
        assert!(!opens(short_id, "{}", "0", "0"), "{short_id}");
    }
    let most = "9".repeat(18);
    assert!(opens("a", "{}", "0", &most));
    for (started_at, timestamp) in
        [(&*format!("-{most}"), &*most), ("0", &format!("{most}9")), ("-", "0"), ("", "0")]
    {
        assert!(!opens("a", "{}", started_at, timestamp), "{started_at} {timestamp}");
    }
}

#[test]
fn whole_numbers_of_each_length_are_read_exactly() {
    for len in 1..50 {
        for digits in ["9".repeat(len), format!("1{}", "0".repeat(len)), "1234567890".repeat(5)[..len].into()]
        {
            for text in [format!("[{digits},-{digits}]"), digits] {
                assert_eq!(json::dump::<PlainLeaf>(&json::load(text.as_bytes()).unwrap()), text.as_bytes());
            }
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 128,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn short_ids_round_trip(number: u64) {
        prop_assert_eq!(short_id::parse(ShortId::new(number).as_bytes()), Some(number));
    }

    #[test]
    fn values_round_trip_as_json_that_another_parser_accepts(value in values()) {
        let text = json::dump(&value);
        prop_assert!(serde_json::from_slice::<serde_json::Value>(&text).is_ok());
        prop_assert!(serde_json::from_slice::<serde_json::Value>(&strict(&value)).is_ok());
        prop_assert_eq!(json::load(&text), Ok(value));
    }

    #[test]
    fn json_is_read_as_another_parser_reads_it(document in json_documents()) {
        let text = document.to_string();
        let ours = strict(&json::load(text.as_bytes()).unwrap());
        prop_assert_eq!(serde_json::from_slice::<serde_json::Value>(&ours).unwrap(), serde_json::from_str::<serde_json::Value>(&text).unwrap());
    }

    #[test]
    fn a_syntax_error_points_into_its_text(text in r#"[a-c0-9é.\[\]"'*:()!=<&|, -]{0,24}"#) {
        for error in [Path::<PlainLeaf>::parse(&text).err(), Condition::<PlainLeaf>::parse(&text).err()].into_iter().flatten() {
            prop_assert!(error.offset <= text.chars().count());
        }
    }

    #[test]
    fn every_record_is_reached_before_and_after_a_checkpoint(
        count in 1..1400usize,
        chosen: prop::sample::Index,
        padding in values(),
    ) {
        let mut ledger = Ledger::new(Plain::map(Vec::new()), 1, IN_MEMORY, Shelf::new(IN_MEMORY.spill));
        for n in 0..count as i64 {
            let outputs = Plain::map(vec![(Plain::key(b"n"), Plain::Int(n)), (Plain::key(b"pad"), padding.clone())]);
            ledger.write(0, Stamp { number: 3 * n as u64, started_at: 9 - n, finished_at: n }, Route::new(), outputs);
        }
        let text = write_checkpoint(&Plain::Null, &ledger, ["a"].into_iter(), 3 * count as u64, None);
        let (saved, _) = Saved::from_checkpoint::<PlainLeaf>(&text).unwrap();
        let shelf = saved.shelf(IN_MEMORY.spill);
        let (mut restored, restorer) = (Ledger::new(saved.input(&shelf), 1, IN_MEMORY, shelf), Restorer::new(&saved, false));
        saved.records.iter().for_each(|record| restorer.restore(&saved, record, 0, &mut restored));

        let index = chosen.index(count);
        let from = |start: usize| Some(Plain::list((start as i64..count as i64).map(Plain::Int).collect()));
        for ledger in [&mut ledger, &mut restored] {
            prop_assert_eq!(read(ledger, &format!("a[{index}].pad")), Some(padding.clone()));
            let by_id = format!("a[\"{}\"].n", ShortId::new(3 * index as u64));
            prop_assert_eq!(read(ledger, &by_id), Some(Plain::Int(index as i64)));
            prop_assert_eq!(read(ledger, &format!("a[{index}:].n")), from(index));
            prop_assert_eq!(read(ledger, "a[*].n"), from(0));
            prop_assert_eq!(ledger.entries(0, index).next().unwrap().stamp.started_at, 9 - index as i64);
        }
    }
}
