//! Renders one template from what is on the node now.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Serialize;

use crate::agent::instance::TaskFolder;
use crate::agent::reconcile::FileStatus;
use crate::model::environment;
use crate::model::job::{Rendering, Template, Vars};
use crate::os;
use crate::template::{Input, Output, ServiceInstance, ServiceNames};

const FILE_BYTES: u64 = 1 << 20;
const MOST_FILES: usize = 100;
const LONGEST_RENDERING: Duration = Duration::from_secs(30);

/// What a template was rendered from. While this stays the same, so does the result.
#[derive(Clone, Default, PartialEq, Serialize)]
pub(super) struct Inputs {
    files: BTreeMap<String, String>,
    asked: ServiceNames,
    services: Vec<ServiceInstance>,
}

impl Inputs {
    pub(super) fn uses_services(&self) -> bool {
        self.asked != ServiceNames::default()
    }

    pub(super) fn can_change(&self) -> bool {
        *self != Self::default()
    }
}

/// All that a task's templates can see. Its methods wait for the disk.
pub(super) struct Renderer {
    pub folder: TaskFolder,
    /// The folder of all allocations. What is below it is the tasks' own.
    pub allocations: PathBuf,
    pub variables: Vars,
    pub services: Vec<ServiceInstance>,
}

impl Renderer {
    pub(super) fn has_changed(&self, inputs: &Inputs) -> bool {
        inputs.asked.among(&self.services) != inputs.services
            || inputs.files.iter().any(|(path, old)| self.read(path).ok().as_ref() != Some(old))
    }

    /// The error is either `Waiting` or `TemplateFailed`.
    pub(super) fn render(&self, template: &Template) -> Result<(String, Inputs), FileStatus> {
        let Some(Rendering { source, delimiters, is_strict, .. }) = &template.rendering else {
            return Ok((template.data.clone(), Inputs::default()));
        };
        let failed = |why| FileStatus::TemplateFailed(format!("{}: {why}", template.destination));
        let mut input = Input {
            text: template.data.clone(),
            delimiters: delimiters.clone(),
            is_strict: *is_strict,
            variables: self.variables.clone(),
            now: jiff::Timestamp::now(),
            files: BTreeMap::new(),
            services: self.services.clone(),
        };
        // A task can rewrite a template in its folder, and must not get the node's files by that.
        let mut is_confined = false;
        if let Some(source) = source {
            let source = self.replace(source);
            is_confined = self.path_of(&source).starts_with(&self.allocations);
            input.text = self.read(&source).map_err(failed)?;
            input.files.insert(source, input.text.clone());
        }
        // Each pass shows which files it needs, and their content can name more.
        loop {
            let output = run(&input).map_err(|error| match os::is_shortage(&error) {
                true => FileStatus::Waiting(format!("a process to render templates in: {error}")),
                false => failed(format!("it takes too much time or memory: {error}")),
            })?;
            let new = output.files.iter().filter(|it| !input.files.contains_key(*it));
            if is_confined && !new.clone().all(|it| self.is_own(it)) {
                let why =
                    "a `source` in the allocation's folder can read only files in that folder";
                return Err(failed(why.to_owned()));
            }
            let new: Vec<_> = new.take(MOST_FILES + 1).map(|it| (it, self.read(it))).collect();
            if input.files.len() + new.len() > MOST_FILES {
                return Err(failed(format!("it reads more than {MOST_FILES} files")));
            }
            match new.first() {
                None => {
                    let text = output.text.map_err(failed)?;
                    if let Some(line) = environment::first_bad_line(&text).filter(|_| template.env)
                    {
                        return Err(failed(format!(
                            "line {line} is not KEY=value, or leaves a quote open"
                        )));
                    }
                    let (services, asked) =
                        (output.services.among(&self.services), output.services);
                    return Ok((text, Inputs { files: input.files, asked, services }));
                }
                Some((name, Err(why))) if new.iter().all(|it| it.1.is_err()) => {
                    // A name that is made of another file's text must stay out of the state.
                    let is_public = input.files.is_empty() || input.text.contains(*name);
                    let why = if is_public { why } else { "a file whose name it has computed" };
                    return Err(FileStatus::Waiting(why.to_owned()));
                }
                Some(_) => input.files.extend(
                    new.into_iter().filter_map(|(path, text)| Some((path.clone(), text.ok()?))),
                ),
            }
        }
    }

    pub(super) fn write(&self, template: &Template, text: &str) -> Result<(), FileStatus> {
        let path = self.folder.path_of(&self.replace(&template.destination));
        path.and_then(|it| self.folder.write(&it, text.as_bytes(), template.mode)).map_err(
            |error| {
                let why = format!("cannot write {}: {error}", template.destination);
                if os::is_shortage(&error) {
                    FileStatus::Waiting(why)
                } else {
                    FileStatus::TemplateFailed(why)
                }
            },
        )
    }

    fn replace(&self, text: &str) -> String {
        environment::replace(text, &self.variables).unwrap_or_else(|_| text.to_owned())
    }

    fn is_own(&self, name: &str) -> bool {
        let path = self.path_of(name);
        path.strip_prefix(&self.folder.allocation).is_ok_and(|it| os::steps_inside(it).is_ok())
    }

    fn path_of(&self, name: &str) -> PathBuf {
        self.folder.allocation.join(&self.folder.task).join(name)
    }

    /// The agent may read more than a task may, so it follows no link that a task can have made.
    fn read(&self, name: &str) -> Result<String, String> {
        let path = self.path_of(name);
        let opened = match (path.strip_prefix(&self.allocations), path.strip_prefix("/")) {
            (Ok(inside), _) => os::open_beneath(&self.allocations, inside),
            (_, Ok(all)) if self.folder.owner.is_some() => os::open_beneath(Path::new("/"), all)
                .map_err(|error| match os::real_path(&path).is_ok_and(|real| real != path) {
                    true => io::Error::other(
                        "no link is followed for a task with a `user`; name the real path",
                    ),
                    false => error,
                }),
            _ => os::open_without_waiting(&path),
        };
        let text = opened.and_then(|file| match file.metadata()? {
            found if !found.is_file() => Err(io::Error::other("it is not a plain file")),
            found if found.len() > FILE_BYTES => Err(io::Error::other("it is larger than 1 MiB")),
            _ => io::read_to_string(file.take(FILE_BYTES)),
        });
        text.map_err(|error| format!("the file {name}: {error}"))
    }
}

fn run(input: &Input) -> io::Result<Output> {
    let mut command = os::own_command()?;
    command.arg("render");
    let printed = os::run_with_limit(command, serde_json::to_vec(input)?, LONGEST_RENDERING)?;
    Ok(serde_json::from_slice(&printed)?)
}
