mod agent;
mod demo;
mod embedded;
#[path = "../../support/finished.rs"]
mod finished;
mod lab;
mod nomad;
mod repair;
mod service;
mod stand_in;
mod task;
#[path = "../../support/wait.rs"]
mod wait;
mod watch;

use libtest_mimic::{Arguments, Trial};
use opsctl::os::Descendants;

use self::lab::Lab;

macro_rules! trials {
    ($($test:path,)*) => {
        vec![$(Trial::test(stringify!($test), || Ok($test(&Lab::new())))),*]
    };
}

pub fn main() {
    let words: Vec<_> = std::env::args().skip(1).collect();
    match words.split_first().map(|(first, rest)| (first.as_str(), rest)) {
        Some(("task", rest)) => return task::play(rest),
        Some(("agent", _)) => return stand_in::play_agent(),
        Some(("executor", _)) => return stand_in::play_executor(),
        _ => {}
    }
    // Whatever a test starts ends with this process.
    let _brood = Descendants::gather().unwrap();
    let mut trials = trials![
        demo::it_reports_repairs_and_leaves_nothing,
        embedded::no_fault_leaves_a_survivor_or_a_duplicate,
        embedded::a_command_runs_once_wherever_its_executor_dies,
        embedded::a_stop_asks_first_and_then_ends_the_whole_job,
        embedded::arguments_variables_and_exit_codes_come_through,
        embedded::a_batch_file_is_found_by_its_name_and_its_arguments_stay_text,
        embedded::checks_templates_artifacts_schedules_and_exec_work,
        embedded::the_state_is_saved_while_another_program_holds_its_file,
        nomad::an_orphan_is_reaped_and_its_replacement_kept,
        nomad::what_a_killed_wrapper_leaves_is_an_orphan,
        nomad::copied_variables_make_no_victim,
        nomad::a_request_to_stop_reaches_nobody_else_on_the_console,
        nomad::a_guarded_task_ends_with_its_executor,
        repair::a_held_run_is_adopted_released_and_reaped,
        repair::a_stranger_is_adopted_released_and_drained,
        watch::a_death_is_recorded_notified_and_healed,
    ];
    let as_service = trials![service::tasks_outlive_a_stop_of_the_service,];
    trials.extend(as_service.into_iter().map(|it| it.with_ignored_flag(!service::may_install())));
    libtest_mimic::run(&Arguments::from_args(), trials).exit()
}
