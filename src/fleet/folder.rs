//! Reports that somebody else has gathered into a folder.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Read;
use std::path::Path;
use std::time::Duration;

use jiff::Timestamp;

use super::{NodeReport, NodeResult};
use crate::diagnose::{Options, diagnose};
use crate::model::Problem;
use crate::model::text::span;
use crate::survey::stored;

const SIZE_LIMIT: u64 = 256 << 20;

/// One result for each node that a `*.json` file is about, from the newest such file. A file that
/// cannot be used stands for an unchecked node: it is what a failed run leaves.
pub fn read_folder(folder: &Path, max_age: Option<Duration>) -> Result<Vec<NodeResult>, Problem> {
    let problem = |what: String| {
        let hint =
            "name a folder of files from `opsctl doctor --json` or `--save`, ending in .json";
        Problem::new(format!("{}: {what}", folder.display()), hint)
    };
    let entries = fs::read_dir(folder).and_then(|it| it.collect::<Result<Vec<_>, _>>());
    let paths =
        entries.map_err(|error| problem(error.to_string()))?.into_iter().map(|it| it.path());
    let mut results: Vec<_> = paths
        .filter(|path| path.extension().is_some_and(|it| it == "json"))
        .map(|path| (read_node(&path, max_age), path))
        .collect();
    results.sort_by(|(one, a), (other, b)| (one.taken, a).cmp(&(other.taken, b)));
    let by_node: BTreeMap<_, _> =
        results.into_iter().map(|(node, path)| (node.node_id.clone().ok_or(path), node)).collect();
    if by_node.is_empty() {
        return Err(problem("it holds no report".to_owned()));
    }
    Ok(by_node.into_values().collect())
}

fn read_node(path: &Path, max_age: Option<Duration>) -> NodeResult {
    let named = |name| NodeResult { name, ..NodeResult::default() };
    let stem = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
    let report = match read_report(path) {
        Ok(report) => report,
        Err(why) => return named(stem).unchecked(why),
    };
    let name = report.agent.as_ref().and_then(|agent| agent.node_name.clone());
    let node = named(name.unwrap_or(stem)).reporting(report);
    let age = node.taken.and_then(|taken| Timestamp::now().duration_since(taken).try_into().ok());
    match age.filter(|age| max_age.is_some_and(|limit| *age > limit)) {
        Some(age) => NodeResult { instances: Vec::new(), ..node }
            .unchecked(format!("its report is {} old", span(age))),
        None => node,
    }
}

fn read_report(path: &Path) -> Result<NodeReport, String> {
    let found = fs::metadata(path).map_err(|error| error.to_string())?;
    if !found.is_file() || found.len() > SIZE_LIMIT {
        return Err(format!("this is not a plain file of at most {} MiB", SIZE_LIMIT >> 20));
    }
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(SIZE_LIMIT).read_to_end(&mut bytes));
    read.map_err(|error| error.to_string())?;
    NodeReport::parse(&bytes).or_else(|why| {
        let snapshot = stored::load(path).map_err(|_| why)?;
        Ok(NodeReport::of(&diagnose(snapshot, &Options::default())))
    })
}
