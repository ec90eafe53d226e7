//! The agent under the service manager.

use opsctl::model::{Identity, Pid, UserId};
use opsctl::os;
use windows_service::service::{
    Service, ServiceAccess, ServiceErrorControl, ServiceExitCode, ServiceInfo, ServiceStartType,
    ServiceState, ServiceStatus, ServiceType,
};
use windows_service::service_manager::{ServiceManager, ServiceManagerAccess};

use super::agent::Agent;
use super::lab::{Lab, alive, identity_of, opsctl};
use super::wait::{eventually, wait_until};

pub fn may_install() -> bool {
    os::current_user() == UserId::ROOT
}

/// Removed again whatever happens.
struct Installed(Service);

impl Installed {
    fn new(lab: &Lab) -> Self {
        let name = format!("opsctl-test-{}", uuid::Uuid::new_v4());
        let arguments =
            ["agent".into(), "--service".into(), "--data-dir".into(), lab.data().into()];
        let service = ServiceInfo {
            name: name.clone().into(),
            display_name: name.into(),
            service_type: ServiceType::OWN_PROCESS,
            start_type: ServiceStartType::OnDemand,
            error_control: ServiceErrorControl::Normal,
            executable_path: opsctl(),
            launch_arguments: arguments.into(),
            dependencies: Vec::new(),
            account_name: None,
            account_password: None,
        };
        let manager = ServiceManager::local_computer(None::<&str>, ServiceManagerAccess::all());
        Self(manager.unwrap().create_service(&service, ServiceAccess::all()).unwrap())
    }

    fn start(&self) -> Identity {
        self.0.start::<&str>(&[]).unwrap();
        identity_of(Pid(self.reaches(ServiceState::Running).process_id.unwrap()))
    }

    fn reaches(&self, state: ServiceState) -> ServiceStatus {
        let status = || self.0.query_status().ok().filter(|it| it.current_state == state);
        eventually(&format!("the service to be {state:?}"), status)
    }
}

impl Drop for Installed {
    fn drop(&mut self) {
        let _ = (self.0.stop(), self.0.delete());
    }
}

pub fn tasks_outlive_a_stop_of_the_service(lab: &Lab) {
    lab.opsctl(&["agent", "--service", "--data-dir", "data"]).exits(64).says("service manager");
    let service = Installed::new(lab);
    let mut agent = Agent { lab, process: service.start() };
    agent.run(&agent.family("adopt"));
    let (family, run) = (lab.family(0), agent.only_run());
    lab.assert_healthy();

    service.0.stop().unwrap();
    assert_eq!(service.reaches(ServiceState::Stopped).exit_code, ServiceExitCode::NO_ERROR);
    wait_until("the agent to end", || alive(&[agent.process]) == 0);
    assert!(lab.read(r"data\agent.log").contains("its tasks keep running"));

    agent.process = service.start();
    assert_eq!((agent.only_run(), alive(&family)), (run, 3));
    agent.stop("family");
    assert_eq!(alive(&family), 0);
}
