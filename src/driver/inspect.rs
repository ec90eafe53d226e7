//! Reads the driver's data folder for diagnosis. It takes no lock, and changes nothing.

use std::collections::BTreeSet;
use std::io;

use super::store::{RunKey, Store};
use crate::executor::Record;
use crate::model::{
    AllocId, ContainmentKind, DriverFolder, DriverName, DriverRun, RunId, RunRecord, RunStanding,
    TaskRef,
};

/// `with_executor` are the runs that a live executor names. Their folders may have been deleted.
pub(crate) fn inspect(
    name: DriverName,
    data_dir: &str,
    with_executor: Vec<(AllocId, String, RunId)>,
) -> io::Result<DriverFolder> {
    let store = Store { root: data_dir.into(), name };
    let file = unless_lost(store.read_plugin_file())?;
    let key = |(alloc, name, id)| RunKey { task: TaskRef { alloc, name }, id };
    let keys: BTreeSet<_> =
        store.list()?.into_iter().chain(with_executor.into_iter().map(key)).collect();
    let forgotten: BTreeSet<_> = file.iter().flat_map(|it| &it.forgotten).collect();
    let unclaimed: BTreeSet<_> = file.iter().flat_map(|it| &it.unclaimed).collect();
    let runs = keys.into_iter().map(|key| {
        let (is_forgotten, is_unclaimed) =
            (forgotten.contains(&key.id), unclaimed.contains(&key.id));
        read_run(&store, key, is_forgotten, is_unclaimed)
    });
    Ok(DriverFolder {
        name,
        path: data_dir.to_owned(),
        plugin: file.as_ref().map(|it| it.plugin),
        agent: file.as_ref().map(|it| it.agent),
        runs: Some(runs.collect::<io::Result<_>>()?),
    })
}

fn read_run(
    store: &Store,
    key: RunKey,
    is_forgotten: bool,
    is_unclaimed: bool,
) -> io::Result<DriverRun> {
    let folder = store.run(&key);
    let (record, spec) = (Record::read(&folder)?, unless_lost(folder.read_spec())?);
    let alloc_dir = spec.as_ref().and_then(|it| it.alloc_folder.parent());
    Ok(DriverRun {
        alloc_dir: alloc_dir.map(|it| it.to_string_lossy().into_owned()),
        is_forgotten,
        is_unclaimed,
        record: RunRecord {
            run_tag: key.tag().run_tag(),
            containment: spec.map_or(ContainmentKind::Subreaper, |it| it.containment.kind()),
            executor: record.supervisor,
            main: record.main,
            standing: RunStanding::Supervised,
            id: key.id,
            alloc_id: key.task.alloc,
            task: key.task.name,
        },
    })
}

/// The driver itself works on without a file that is missing or damaged.
fn unless_lost<T>(read: io::Result<T>) -> io::Result<Option<T>> {
    use io::ErrorKind::{InvalidData, NotFound, UnexpectedEof};
    match read {
        Err(error) if matches!(error.kind(), NotFound | InvalidData | UnexpectedEof) => Ok(None),
        read => read.map(Some),
    }
}
