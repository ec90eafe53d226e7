//! Downloads and renders a task's files before each start, and keeps its templates current.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::render::{Inputs, Renderer};
use super::render_digest::{self, RenderDigest};
use super::{artifact, services};
use crate::agent::handle::Handle;
use crate::agent::instance::Instance;
use crate::agent::reconcile::{FileStatus, Report, Request};
use crate::agent::state::{Phase, RunState, State, TaskState};
use crate::model::AllocId;
use crate::model::job::{ChangeMode, Task, Template};
use crate::os;

/// How often files are read again, as in Nomad.
const POLL_EVERY: Duration = Duration::from_secs(2);
/// One change of a service is several changes of the state.
const SETTLING: Duration = Duration::from_millis(100);

struct Files {
    handle: Handle,
    alloc: AllocId,
    task: Task,
    /// What each template on the disk was rendered from. `None`: that is not known.
    inputs: Vec<Option<Inputs>>,
    /// For each template. It is empty until it has been loaded.
    delivered: Vec<Option<RenderDigest>>,
    /// The last trouble that was reported while the task ran.
    trouble: Option<FileStatus>,
}

/// A rendering that the task does not know of.
struct Change {
    /// The template's position.
    at: usize,
    text: String,
    inputs: Inputs,
    mode: ChangeMode,
    splay: Duration,
}

pub(super) async fn run(handle: Handle, alloc: AllocId, task: String) {
    let find = |state: &State| state.group_of(state.allocations.get(&alloc)?)?.task(&task).cloned();
    let Some(task) = find(&handle.view()) else { return };
    let inputs = vec![None; task.templates.len()];
    let mut files = Files { handle, alloc, task, inputs, delivered: Vec::new(), trouble: None };
    loop {
        let is_due = |state: &State| {
            files.is_preparing(state) || files.is_running(state) && files.may_change()
        };
        let is_preparing = files.is_preparing(&*files.handle.until(is_due).await);
        if is_preparing { files.prepare().await } else { files.follow().await }
    }
}

impl Files {
    fn state<'a>(&self, state: &'a State) -> Option<&'a TaskState> {
        state.allocations.get(&self.alloc)?.tasks.get(&self.task.name)
    }

    fn is_preparing(&self, state: &State) -> bool {
        self.state(state).is_some_and(|it| matches!(it.phase, Phase::Preparing { .. }))
    }

    /// A held run could not be told of a change.
    fn is_running(&self, state: &State) -> bool {
        self.state(state)
            .and_then(TaskState::run)
            .is_some_and(|it| it.state == RunState::Supervised)
    }

    fn may_change(&self) -> bool {
        let mut templates = self.task.templates.iter().zip(&self.inputs);
        templates.any(|(it, inputs)| {
            on_change(it).is_some() && inputs.as_ref().is_none_or(Inputs::can_change)
        })
    }

    async fn prepare(&mut self) {
        let has_artifacts = self.state(&self.handle.view()).is_some_and(|it| it.has_artifacts);
        let status = match self.renderer(true).await {
            Err(status) => status,
            Ok(renderer) if !has_artifacts && !self.task.artifacts.is_empty() => {
                let (artifacts, scratch) = (&self.task.artifacts, self.handle.setup.layout.runs());
                let Renderer { folder, variables, .. } = &*renderer;
                let fetched = artifact::fetch_all(artifacts, variables, folder, &scratch).await;
                fetched.map_or_else(FileStatus::DownloadFailed, |()| FileStatus::Downloaded)
            }
            Ok(renderer) => {
                let templates = self.task.templates.clone();
                match blocking(move || write_all(&renderer, &templates)).await {
                    Ok((inputs, delivered)) => {
                        (self.inputs, self.delivered, self.trouble) = (inputs, delivered, None);
                        FileStatus::Prepared
                    }
                    Err(status) => status,
                }
            }
        };
        let waits = matches!(status, FileStatus::Waiting(_));
        self.report(status).await;
        if waits {
            sleep(POLL_EVERY).await;
        }
    }

    async fn follow(&mut self) {
        // While a template fails, each try starts a process, so only the clock brings one.
        let uses_services = self.uses_services() && self.trouble.is_none();
        let index = self.handle.view().index;
        let has_changed =
            |state: &State| uses_services && state.index != index || !self.is_running(state);
        let _ = timeout(POLL_EVERY, self.handle.until(has_changed)).await;
        sleep(SETTLING).await;
        if !self.is_running(&self.handle.view()) {
            return;
        }
        let trouble = self.rewrite().await.err();
        if let Some(status) = trouble.clone().filter(|_| trouble != self.trouble) {
            self.report(status).await;
        }
        self.trouble = trouble;
    }

    fn uses_services(&self) -> bool {
        self.inputs.iter().flatten().any(Inputs::uses_services)
    }

    async fn rewrite(&mut self) -> Result<(), FileStatus> {
        let (changes, result) = self.changes().await?;
        if changes.is_empty() {
            return result;
        }
        // The wait comes first, so that the task is told as soon as its files have changed.
        let splays = changes.iter().filter(|it| it.mode != ChangeMode::Noop).map(|it| it.splay);
        let share = f64::from(uuid::Uuid::new_v4().as_fields().0) / f64::from(u32::MAX);
        let wait = splays.max().unwrap_or_default().mul_f64(share);
        if timeout(wait, self.handle.until(|state| !self.is_running(state))).await.is_ok() {
            return result;
        }
        let (changes, mut result) =
            if wait.is_zero() { (changes, result) } else { self.changes().await? };
        let (renderer, mut modes) = (self.renderer(false).await?, Vec::new());
        for Change { at, text, inputs, mode, .. } in changes {
            let (renderer, template) = (renderer.clone(), self.task.templates[at].clone());
            let delivered = RenderDigest::of(&inputs, &text);
            match blocking(move || renderer.write(&template, &text)).await {
                Ok(()) => {
                    (self.inputs[at], self.delivered[at]) = (Some(inputs), Some(delivered));
                    modes.push(mode);
                }
                Err(status) => result = Err(status),
            }
        }
        if !modes.is_empty() {
            self.report(FileStatus::Changed(modes)).await;
            let delivered = self.delivered.clone();
            blocking(move || save(&renderer, &delivered)).await?;
        }
        result
    }

    /// With the failure of any other template.
    async fn changes(&mut self) -> Result<(Vec<Change>, Result<(), FileStatus>), FileStatus> {
        let renderer = self.renderer(false).await?;
        if self.delivered.is_empty() {
            // Without the record, every template counts as changed.
            let folder = renderer.folder.clone();
            self.delivered =
                blocking(move || Ok(render_digest::load(&folder).unwrap_or_default())).await?;
            self.delivered.resize(self.inputs.len(), None);
        }
        let (mut changes, mut result) = (Vec::new(), Ok(()));
        for at in 0..self.inputs.len() {
            let Some((mode, splay)) = on_change(&self.task.templates[at]) else { continue };
            let (renderer, template) = (renderer.clone(), self.task.templates[at].clone());
            let (known, delivered) = (self.inputs[at].clone(), self.delivered[at]);
            let render = move || match known.filter(|it| !renderer.has_changed(it)) {
                Some(same) => Ok((None, same)),
                None => renderer.render(&template).map(|(text, inputs)| {
                    let has_changed = delivered
                        .is_none_or(|it| it.differs_from(RenderDigest::of(&inputs, &text)));
                    (has_changed.then_some(text), inputs)
                }),
            };
            match blocking(render).await {
                Ok((Some(text), inputs)) => changes.push(Change { at, text, inputs, mode, splay }),
                Ok((None, inputs)) => self.inputs[at] = Some(inputs),
                Err(status) => result = Err(status),
            }
        }
        // A start renders every template, so the task would not come back from a restart.
        changes.retain(|it| result.is_ok() || it.mode != ChangeMode::Restart);
        Ok((changes, result))
    }

    async fn renderer(&self, is_starting: bool) -> Result<Arc<Renderer>, FileStatus> {
        let (setup, state) = (self.handle.setup.clone(), self.handle.view());
        let (alloc, task) = (self.alloc.clone(), self.task.name.clone());
        blocking(move || {
            let allocation = state.allocations.get(&alloc);
            let instance =
                allocation.and_then(|it| Instance::in_state(&setup, &state, it, Some(&task)));
            let instance = instance.ok_or(FileStatus::Waiting("its allocation".to_owned()))?;
            let folder = instance.folder().map_err(FileStatus::TemplateFailed)?;
            if is_starting {
                let failed = |error| FileStatus::Waiting(format!("the task's folder: {error}"));
                setup.layout.create_folders().and_then(|()| folder.create()).map_err(failed)?;
            }
            let variables = instance.variables().map_err(FileStatus::TemplateFailed)?;
            let services = services::list(&setup, &state, &instance.job.namespace);
            Ok(Arc::new(Renderer {
                folder,
                allocations: setup.layout.allocs(),
                variables,
                services,
            }))
        })
        .await
    }

    /// A report is refused while the state cannot be saved.
    async fn report(&self, status: FileStatus) {
        let report =
            Report::Files { alloc: self.alloc.clone(), task: self.task.name.clone(), status };
        while self.handle.submit(Request::Report(report.clone())).await.is_err() {
            sleep(POLL_EVERY).await;
        }
    }
}

/// With the template's splay.
fn on_change(template: &Template) -> Option<(ChangeMode, Duration)> {
    template.rendering.as_ref().and_then(|it| Some((it.on_change?, it.splay)))
}

type Written = (Vec<Option<Inputs>>, Vec<Option<RenderDigest>>);

/// One template can read another's file, so those that wait are tried again while any gets written.
fn write_all(renderer: &Renderer, templates: &[Template]) -> Result<Written, FileStatus> {
    let (mut done, mut delivered) = (vec![None; templates.len()], vec![None; templates.len()]);
    loop {
        let (mut has_written, mut waiting) = (false, None);
        for (at, (template, done)) in
            templates.iter().zip(&mut done).enumerate().filter(|it| it.1.1.is_none())
        {
            match renderer.render(template) {
                Ok((text, inputs)) => {
                    renderer.write(template, &text)?;
                    delivered[at] = Some(RenderDigest::of(&inputs, &text));
                    (*done, has_written) = (Some(inputs), true);
                }
                Err(status @ FileStatus::Waiting(_)) => waiting = waiting.or(Some(status)),
                Err(failure) => return Err(failure),
            }
        }
        match waiting {
            None => return save(renderer, &delivered).map(|()| (done, delivered)),
            Some(status) if !has_written => return Err(status),
            Some(_) => {}
        }
    }
}

fn save(renderer: &Renderer, delivered: &[Option<RenderDigest>]) -> Result<(), FileStatus> {
    let failed = |error| FileStatus::Waiting(format!("room in the allocation's folder: {error}"));
    render_digest::save(&renderer.folder, delivered).map_err(failed)
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, FileStatus> + Send + 'static,
) -> Result<T, FileStatus> {
    let crashed = || Err(FileStatus::TemplateFailed("a thread has panicked".to_owned()));
    os::blocking(work).await.unwrap_or_else(crashed)
}
