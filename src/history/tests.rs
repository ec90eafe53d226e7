use std::time::{Duration, SystemTime};

use jiff::Timestamp;

use super::*;
use crate::model::{EventKind, Subject};

const RETENTION: Retention = Retention { age: Duration::from_hours(24), bytes: 1 << 20 };

fn new_history() -> (tempfile::TempDir, History) {
    let folder = tempfile::tempdir().unwrap();
    let history = History::new(Some(folder.path().join("history")));
    (folder, history)
}

fn claim(history: &History) -> Store {
    Store::claim(history.clone(), RETENTION, "audit".as_ref()).unwrap()
}

fn record(store: &mut Store, summaries: impl IntoIterator<Item = impl Into<String>>) {
    summaries.into_iter().for_each(|it| store.push(Event::now(EventKind::Start, it)));
    store.flush().unwrap();
}

fn starts(history: &History) -> Vec<String> {
    let events = history.read().events.into_iter();
    events.filter(|it| it.kind == EventKind::Start).map(|it| it.summary).collect()
}

#[test]
fn a_torn_line_hides_no_other_and_a_later_format_is_not_taken_for_an_empty_one() {
    let (_folder, history) = new_history();
    let mut store = claim(&history);
    record(&mut store, ["one"]);
    let file = files_in(&history.events(), "jsonl").unwrap().remove(0);
    let append =
        |text: &str| io::Write::write_all(&mut os::open_own_log(&file).unwrap(), text.as_bytes());
    append("\n{\"format\":1,\"ti\0\0").unwrap();
    record(&mut store, ["two"]);
    assert_eq!(starts(&history), ["one", "two"]);
    assert_eq!(history.read().unchecked.iter().map(|it| it.in_scope).collect::<Vec<_>>(), [false]);

    append("\n{\"format\":2}").unwrap();
    assert!(
        history.read().unchecked.iter().any(|it| it.in_scope && it.reason.contains("format 2"))
    );
}

#[test]
fn the_oldest_events_and_snapshots_go_first_by_size_and_by_age() {
    let (_folder, history) = new_history();
    let mut store = claim(&history);
    for round in 0..40 {
        record(&mut store, (0..50).map(|at| format!("{:0400}", round * 50 + at)));
        store.add_snapshot(Timestamp::from_second(round).unwrap(), "x", &[0; 100_000]).unwrap();
    }
    let files = || [files_in(&history.events(), "jsonl"), files_in(&history.snapshots(), "json")];
    let files = || files().map(Result::unwrap).concat();
    let size: u64 = files().iter().map(|it| it.metadata().unwrap().len()).sum();
    assert!((800_000..=RETENTION.bytes).contains(&size), "{size}");
    let numbers: Vec<usize> = starts(&history).iter().map(|it| it.parse().unwrap()).collect();
    assert!(numbers.iter().copied().eq(2000 - numbers.len()..2000));
    assert!(store.add_snapshot(Timestamp::now(), "x", &[0; 600_000]).is_err());

    drop(store);
    for path in files() {
        let file = fs::File::options().write(true).open(path).unwrap();
        file.set_modified(SystemTime::now() - RETENTION.age * 2).unwrap();
    }
    claim(&history).prune().unwrap();
    assert_eq!(files(), [] as [PathBuf; 0]);
}

#[test]
fn a_folder_with_other_files_is_refused_and_left_as_it_is() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("state.json"), "mine").unwrap();
    let history = History::new(Some(folder.path().into()));
    assert!(Store::claim(history, RETENTION, "audit".as_ref()).is_err());
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
}

#[test]
fn events_outlast_the_removal_of_the_folder() {
    let (_folder, history) = new_history();
    let mut store = claim(&history);
    record(&mut store, ["one"]);
    // Windows does not remove a folder with open files.
    if fs::remove_dir_all(history.folder()).is_ok() {
        record(&mut store, ["two"]);
        assert_eq!((starts(&history), history.read().events.len()), (vec!["two".to_owned()], 1));
    }
}

#[test]
fn a_query_keeps_a_jobs_story_and_the_gaps_that_reach_into_its_time() {
    let at = |second| Timestamp::from_second(second).unwrap();
    let of = |job: &str, second| {
        Event::new(at(second), EventKind::Exit, job).about(Subject::of_job("a", job))
    };
    let events = vec![
        of("web/periodic-1", 30),
        of("web", 20),
        of("web2", 20),
        of("web", 5),
        gap(at(1), Some(at(2)), ""),
        gap(at(3), Some(at(12)), ""),
        Event::new(at(25), EventKind::Reboot, "reboot"),
        Event::new(at(26), EventKind::Repair, "of an unknown job"),
    ];
    let query = Query { job: Some("web".into()), namespace: None, since: Some(at(10)) };
    let chosen = Timeline { events, unchecked: Vec::new() }.select(&query).events;
    assert_eq!(chosen.iter().map(|it| it.time.as_second()).collect::<Vec<_>>(), [3, 20, 25, 30]);
}
