//! Writes each target's seeds to `corpus/`. Checkpoints and journals come from real runs of the sample.

use std::sync::Arc;
use std::{fs, io, path};

use loopledger_core::frame::Frame;
use loopledger_core::journal::{Fact, Saved, Shortfall, Usage};
use loopledger_core::plain::Plain;
use loopledger_fuzz::sample;

const PATHS: [&str; 9] = [
    "think.n",
    "think.items[1][\"a key\"]",
    "think[-1]['text']",
    "think[0].items[-2]",
    "think[b]._error",
    "think[\"0\"].n",
    "think[*].items[0]",
    "think[-3:2]",
    "input.größe-2",
];

const CONDITIONS: [&str; 7] = [
    "think.n > 1 && !(left.text == \"a\\n\") || input.ok",
    "len(think[*].n) <= 4.5e0 and not empty(think.items)",
    "exists(think.missing) or think._error != null",
    "contains(think.text, 'é') == True",
    "not_contains(think[-2:].n, -3) != False",
    "matches(think.text, \"^\\w+(a|b)?$\")",
    "think.big >= 100000000000000000000 && right.n == None && \"true\" == true",
];

/// With a record whose condition failed, and its edges from a later resume.
const FORMAT_1: &str = r#"["s",0,"","start",0,0,[4],{"n":1}]
["s",1,"","think",0,0,[0],{}]
["e",2,"","think",[]]
"#;

fn main() -> io::Result<()> {
    let runs = [0, 1, 3, 6, usize::MAX].map(run);
    save("path", PATHS)?;
    save("condition", CONDITIONS)?;
    save("journal", runs.iter().map(|(journal, _)| &journal[..]).chain([FORMAT_1.as_bytes()]))?;
    save(
        "json",
        [&b"[-0,1e400,{\"a\":\"\\u00e9\"}]"[..], &loopledger_core::json::dump(&sample::outputs(0))],
    )?;
    save("checkpoint", runs.iter().map(|(_, checkpoint)| checkpoint))
}

/// The journal and the checkpoint of a run that has a child frame, and stops after this many records.
fn run(records: usize) -> (Vec<u8>, Vec<u8>) {
    let (plan, input, mut counter) = (sample::plan(), sample::value(r#"{"n":1}"#), 0);
    let shelf = sample::shelf();
    let new_frame = || Frame::new(&plan, input.clone(), sample::retention(false), shelf.clone());
    let mut journal = Vec::new();
    sample::note(&mut journal, &shelf, &Fact::Input { value: &input, previous: &Plain::Null }, 0, "");
    if records > 1 {
        let shortfall = Shortfall { child: "think[0]/0".to_owned(), why: "a limit".to_owned() };
        for (key, fact) in [
            ("", Fact::Input { value: &input, previous: &input }),
            ("think[0]", Fact::Memo { name: "reply", fingerprint: 7, value: &input }),
            (
                "think[0]",
                Fact::Usage {
                    usage: Usage { input_tokens: 3, output_tokens: 4 },
                    bill: &Plain::Null,
                    sent: &input,
                },
            ),
            ("think[0]/0", Fact::Open { fingerprint: 5, graph: "subgraph `s`", input: &Plain::Null }),
            ("", Fact::Shortfall(&shortfall)),
        ] {
            sample::note(&mut journal, &shelf, &fact, 0, key);
        }
        journal.extend(sample::drive(&plan, &mut new_frame(), &mut counter, 2, "think[0]/0"));
    }
    let mut frame = new_frame();
    journal.extend(sample::drive(&plan, &mut frame, &mut counter, records, ""));
    let saved = Saved::from_journal(Arc::new(journal.clone())).expect("a journal that was just written");
    (journal, sample::checkpoint(&frame.ledger, counter, &saved.others))
}

fn save(target: &str, seeds: impl IntoIterator<Item = impl AsRef<[u8]>>) -> io::Result<()> {
    let folder = path::Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus").join(target);
    fs::create_dir_all(&folder)?;
    seeds
        .into_iter()
        .enumerate()
        .try_for_each(|(index, seed)| fs::write(folder.join(format!("seed-{index}")), seed))
}
