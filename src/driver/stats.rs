//! What a task's processes use, for `alloc status -stats` and Nomad's metrics.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{Stream, stream};
use tokio::time::{Instant, sleep_until};

use super::proto::{CpuUsage, MemoryUsage, ResourceUsage, Stats, StatsReply, Time};
use super::run::Run;
use crate::model::{Pid, Ticks};
use crate::os::{self, Usage};

const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Default)]
struct Sample {
    /// `None`: no sample has been taken yet.
    taken: Option<Instant>,
    processes: BTreeMap<(Pid, Ticks), Usage>,
}

/// One reply now and one for each interval, until the run ends.
pub(super) fn watch(
    run: Arc<Run>,
    id: String,
    interval: Duration,
) -> impl Stream<Item = StatsReply> {
    let interval = interval.clamp(SHORTEST_INTERVAL, Duration::from_hours(24));
    stream::unfold((run, id, Sample::default()), move |(run, id, before)| async move {
        tokio::select! {
            biased;
            // After the end of this stream Nomad would ask again at once, so it is Nomad that ends it.
            () = run.ended() => std::future::pending().await,
            () = sleep_until(before.taken.map_or_else(Instant::now, |at| at + interval)) => {}
        }
        let now = sample(&run);
        let stats = Stats { id: id.clone(), ..compare(&before, &now, run.origin.mhz_per_core) };
        Some((StatsReply { stats: Some(stats) }, (run, id, now)))
    })
}

fn sample(run: &Run) -> Sample {
    let (executor, main) = { (run.state.borrow().executor, run.state.borrow().main) };
    let roots: Vec<_> = executor.into_iter().chain(main).collect();
    let pids = run
        .spec
        .containment
        .listed(&roots)
        .into_iter()
        .filter(|pid| executor.is_none_or(|it| it.pid != *pid));
    let processes =
        pids.filter_map(|pid| os::usage(pid).map(|it| ((pid, it.started), it))).collect();
    Sample { taken: Some(Instant::now()), processes }
}

fn compare(before: &Sample, now: &Sample, mhz_per_core: f64) -> Stats {
    let elapsed = now.taken.zip(before.taken).map(|(now, before)| now - before);
    let percent = |time: Duration| elapsed.map_or(0.0, |it| 100.0 * time.div_duration_f64(it));
    let report = |used: &Usage| {
        let (user_percent, system_percent) = (percent(used.user), percent(used.system));
        let percent = user_percent + system_percent;
        let mhz = percent / 100.0 * mhz_per_core;
        ResourceUsage {
            cpu: Some(CpuUsage {
                system_percent,
                user_percent,
                mhz,
                percent,
                measured: vec![0, 1, 5],
            }),
            memory: Some(MemoryUsage { rss: used.memory_bytes, measured: vec![0] }),
        }
    };
    let (mut total, mut by_pid) = (Usage::default(), BTreeMap::new());
    for (key, usage) in &now.processes {
        let earlier = before.processes.get(key).copied().unwrap_or_default();
        let (user, system) =
            (usage.user.saturating_sub(earlier.user), usage.system.saturating_sub(earlier.system));
        by_pid.insert(key.0.to_string(), report(&Usage { user, system, ..*usage }));
        total.user += user;
        total.system += system;
        total.memory_bytes += usage.memory_bytes;
    }
    Stats { id: String::new(), time: Some(Time::now()), total: Some(report(&total)), by_pid }
}
