use std::fs;
use std::io::Write;

use super::*;
use crate::executor::Logs;

/// A run's standard output, with two logs of `size` bytes.
struct Run {
    top: tempfile::TempDir,
    output: File,
    _pipes: Vec<Pipe>,
    size: u64,
}

impl Run {
    /// With the kind of output that this system gives a task.
    fn new(size: u64) -> Self {
        Self::with(size, |path| os::create_output(path, None))
    }

    fn with_spool(size: u64) -> Self {
        Self::with(size, |path| File::options().append(true).create(true).open(path))
    }

    fn with(size: u64, create: fn(&std::path::Path) -> io::Result<File>) -> Self {
        let top = tempfile::tempdir().unwrap();
        fs::create_dir(top.path().join("run")).unwrap();
        let output = create(&top.path().join("run/stdout")).unwrap();
        Self { output, _pipes: open_pipes(&RunFolder(top.path().join("run")), &[]), top, size }
    }

    fn folder(&self) -> PathBuf {
        self.top.path().join("id/alloc/logs")
    }

    fn copier(&self) -> LogCopier {
        let logs = Logs {
            folder: self.folder(),
            task: "t".into(),
            max_files: 2,
            max_file_bytes: self.size,
        };
        let log = LogFiles::new(&logs, &self.top.path().join("id"), "stdout");
        let stream = Stream { path: self.top.path().join("run/stdout"), source: None, log };
        LogCopier { streams: vec![stream], holders: Vec::new() }
    }

    fn say(&self, text: &str, copier: &mut LogCopier) {
        (&self.output).write_all(text.as_bytes()).unwrap();
        copier.flush();
    }

    fn log(&self, index: u32) -> Option<String> {
        fs::read_to_string(self.folder().join(format!("t.stdout.{index}"))).ok()
    }
}

#[test]
fn logs_rotate_between_lines_and_the_oldest_go() {
    for run in [Run::new(10), Run::with_spool(10)] {
        let mut copier = run.copier();
        for text in ["one\ntwo\nthree\n", "four\n", "a very long line\n"] {
            run.say(text, &mut copier);
        }
        let logs = [1, 2, 3, 4].map(|index| run.log(index));
        assert_eq!(logs, [None, None, Some("a very lon".into()), Some("g line\n".into())]);
    }
}

#[test]
fn a_line_that_arrives_in_parts_stays_in_one_log() {
    let run = Run::new(10);
    for text in ["first\nse", "cond\n"] {
        run.say(text, &mut run.copier());
    }
    assert_eq!([run.log(0).unwrap(), run.log(1).unwrap()], ["first\n", "second\n"]);
}

#[test]
fn a_chunk_that_was_copied_but_not_counted_is_not_copied_again() {
    let run = Run::with_spool(100);
    run.say("one\n", &mut run.copier());
    fs::write(run.folder().join("t.stdout.0"), "one\ntwo\n").unwrap();
    run.say("two\nthree\n", &mut run.copier());
    assert_eq!(run.log(0).unwrap(), "one\ntwo\nthree\n");
}

#[test]
fn a_spool_keeps_no_backlog_that_the_logs_could_not_hold() {
    let run = Run::with_spool(100);
    run.say(&format!("{}last\n", "line\n".repeat(100_000)), &mut run.copier());
    assert!(run.log(2).unwrap().ends_with("line\nlast\n"));
}

#[test]
#[cfg_attr(windows, ignore = "it takes sparse files, which Wine lacks")]
fn output_goes_on_after_the_task_empties_its_spool() {
    let run = Run::with_spool(10);
    let mut copier = run.copier();
    for text in ["aa\n", "aa\n", "b\n"] {
        fs::write(run.top.path().join("run/stdout"), text).unwrap();
        copier.flush();
    }
    assert_eq!(run.log(0).unwrap(), "aa\naa\nb\n");
}

#[test]
fn something_else_in_a_logs_place_is_passed_over() {
    let run = Run::new(100);
    fs::create_dir_all(run.folder().join("t.stdout.0")).unwrap();
    fs::write(run.folder().join(format!("t.stdout.{}", u64::MAX)), "").unwrap();
    run.say("line\n", &mut run.copier());
    assert_eq!(run.log(1).unwrap(), "line\n");
}

#[test]
#[cfg_attr(windows, ignore = "a spool has one copier at a time")]
fn two_copiers_of_one_task_keep_to_the_newest_log() {
    let run = Run::new(10);
    let [mut one, mut other] = [run.copier(), run.copier()];
    run.say("a\n", &mut one);
    run.say("b\nccccccc\n", &mut other);
    run.say("d\n", &mut one);
    assert_eq!([run.log(0).unwrap(), run.log(1).unwrap()], ["a\nb\n", "ccccccc\nd\n"]);
}
