//! What starts and stops the agent: the service manager, or a console.

use std::ffi::OsString;
use std::os::windows::io::IntoRawHandle;
use std::path::Path;
use std::sync::{OnceLock, mpsc};
use std::time::Duration;
use std::{fs, io, thread};

use tokio::sync::Notify;
use windows_service::service::{
    ServiceControl, ServiceControlAccept, ServiceExitCode, ServiceState, ServiceStatus, ServiceType,
};
use windows_service::service_control_handler::{
    self, ServiceControlHandlerResult, ServiceStatusHandle,
};
use windows_service::{define_windows_service, service_dispatcher};
use windows_sys::Win32::System::Console::{STD_ERROR_HANDLE, SetStdHandle};

use crate::os::windows::raw::check;
use crate::os::{Interruptions, open_own_log, uptime};

/// The service manager ignores this name for a service that runs in its own process.
const NAME: &str = "opsctl";
const STARTS_WITHIN: Duration = Duration::from_mins(1);
/// A log that is longer than this at start-up is renamed, and replaces the previous old log.
const LOG_BYTES: u64 = 16 * 1024 * 1024;

static STATUS: OnceLock<ServiceStatusHandle> = OnceLock::new();
static CONNECTED: OnceLock<mpsc::Sender<io::Result<()>>> = OnceLock::new();
static STOP: Notify = Notify::const_new();

/// A connection to the service manager.
pub struct Service(());

impl Service {
    /// Connects to the service manager, and redirects standard error to `log`.
    pub fn connect(log: &Path) -> io::Result<Self> {
        let (sender, connected) = mpsc::channel();
        let sender = CONNECTED.get_or_init(|| sender);
        thread::Builder::new().spawn(|| {
            if service_dispatcher::start(NAME, entry).is_err() {
                let _ = sender.send(Err(io::Error::other("the service manager did not start it")));
            }
        })?;
        connected.recv().map_err(io::Error::other)??;
        report(ServiceState::StartPending, STARTS_WITHIN, 0);
        let service = Self(());
        match send_errors_to(log) {
            Ok(()) => Ok(service),
            Err(error) => {
                service.finish(1);
                Err(error)
            }
        }
    }

    pub fn finish(self, exit_code: u8) {
        report(ServiceState::Stopped, Duration::ZERO, exit_code);
    }
}

fn send_errors_to(log: &Path) -> io::Result<()> {
    if log.metadata().is_ok_and(|file| file.len() > LOG_BYTES) {
        let _ = fs::rename(log, log.with_added_extension("old"));
    }
    // SAFETY: the handle is open, and is never closed.
    check(unsafe { SetStdHandle(STD_ERROR_HANDLE, open_own_log(log)?.into_raw_handle()) })
}

define_windows_service!(entry, register);

/// The service keeps running after this returns, until it reports that it has stopped.
fn register(_: Vec<OsString>) {
    let obey = |control| match control {
        ServiceControl::Stop | ServiceControl::Preshutdown => {
            STOP.notify_one();
            ServiceControlHandlerResult::NoError
        }
        ServiceControl::Interrogate => ServiceControlHandlerResult::NoError,
        _ => ServiceControlHandlerResult::NotImplemented,
    };
    let registered = service_control_handler::register(NAME, obey).map(|it| _ = STATUS.set(it));
    let _ = CONNECTED.get().map(|sender| sender.send(registered.map_err(io::Error::other)));
}

fn report(state: ServiceState, wait_hint: Duration, exit_code: u8) {
    let Some(status) = STATUS.get() else { return };
    let is_running = state == ServiceState::Running;
    let stops = ServiceControlAccept::STOP | ServiceControlAccept::PRESHUTDOWN;
    let _ = status.set_service_status(ServiceStatus {
        service_type: ServiceType::OWN_PROCESS,
        current_state: state,
        controls_accepted: if is_running { stops } else { ServiceControlAccept::empty() },
        exit_code: match exit_code {
            0 => ServiceExitCode::NO_ERROR,
            code => ServiceExitCode::ServiceSpecific(code.into()),
        },
        // The service manager treats a rising checkpoint as progress.
        checkpoint: if wait_hint.is_zero() { 0 } else { uptime().as_secs() as u32 },
        wait_hint,
        process_id: None,
    });
}

/// Tells the service manager, if there is one, that the agent answers requests.
pub(crate) fn notify_ready() {
    report(ServiceState::Running, Duration::ZERO, 0);
}

/// Asks the service manager, if there is one, to allow this long for the shutdown.
pub(crate) fn notify_stopping(within: Duration) {
    report(ServiceState::StopPending, within, 0);
}

/// Requests to shut down: from the service manager, Ctrl-C, Ctrl-Break or a console that closes.
pub struct Shutdown(Interruptions);

impl Shutdown {
    pub fn listen() -> io::Result<Self> {
        Interruptions::listen().map(Self)
    }

    pub async fn requested(&mut self) {
        tokio::select! {
            _ = self.0.next() => {}
            () = STOP.notified() => {}
        }
    }
}
