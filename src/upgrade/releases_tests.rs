use super::profile::{Precondition, Profile};
use super::releases::Step;
use super::table::Table;
use super::{Advice, BugStatus, KnownBug, Reason};
use crate::model::{Feature, JobsByFeature};

/// A Linux client whose one job uses `features`.
#[derive(Clone, Copy)]
struct Client<'a> {
    features: Option<&'a [Feature]>,
    servers: Option<&'a str>,
    platform: Precondition,
}

const PLAIN: Client = Client { features: Some(&[]), servers: None, platform: Precondition::Linux };

fn using(features: &[Feature]) -> Client<'_> {
    Client { features: Some(features), ..PLAIN }
}

impl Client<'_> {
    fn step(self, from: &str, to: &str) -> (Vec<Reason>, Vec<KnownBug>) {
        let by_feature = |all: &[Feature]| -> JobsByFeature {
            all.iter().map(|it| (*it, ["web".to_owned()].into())).collect()
        };
        let features = self.features.map(by_feature);
        let step = Step {
            table: Table::load(),
            from: &from.parse().unwrap(),
            to: &to.parse().unwrap(),
            servers: self.servers.map(|it| it.parse().unwrap()),
            node: Profile {
                holds: vec![self.platform, Precondition::NomadHelpers],
                features: features.as_ref(),
            },
        };
        (step.reasons(), step.known_bugs())
    }

    fn verdict(self, from: &str, to: &str) -> Advice {
        self.step(from, to).0.iter().map(|it| it.verdict).fold(Advice::RestartInPlace, Ord::max)
    }

    fn says(self, from: &str, to: &str, text: &str) -> bool {
        self.step(from, to).0.iter().any(|reason| reason.summary.contains(text))
    }

    fn status(self, issue: u32, from: &str, to: &str) -> Option<BugStatus> {
        self.step(from, to).1.iter().find(|bug| bug.issue == Some(issue)).map(|bug| bug.status)
    }
}

#[test]
fn a_step_of_more_than_two_series_gets_a_caution_and_a_route() {
    assert!(PLAIN.says("1.6.3", "2.0.5", "spans 6 minor releases"));
    assert!(PLAIN.says("1.6.3", "2.0.5", "by way of 1.8, 1.10"));
    assert!(PLAIN.says("1.9.7", "2.0.0", "by way of 1.11"));
    assert!(PLAIN.says("1.11.3", "3.1.0", "at least 3 minor releases"));
    assert!(!PLAIN.says("1.10.5", "2.0.5", "spans") && !PLAIN.says("1.6.3", "1.8.4", "spans"));
    assert_eq!(PLAIN.verdict("1.6.3", "2.0.5"), Advice::RestartInPlace);

    let client = Client { servers: Some("2.0.5"), ..PLAIN };
    assert!(client.says("1.8.4", "1.9.7", "3 minor releases behind"));
    assert!(!client.says("1.8.4", "1.10.5", "behind"));
}

#[test]
fn a_release_that_must_be_skipped_is_refused_in_any_edition() {
    for target in ["1.7.0", "1.7.0-rc.1", "1.7.1+ent", "1.9.2"] {
        assert_eq!(PLAIN.verdict("1.6.3", target), Advice::FixFirst, "{target}");
        assert_eq!(PLAIN.verdict("1.11.3", target), Advice::FixFirst, "{target}");
    }
    assert_eq!(PLAIN.verdict("1.7.0", "1.7.2"), Advice::RestartInPlace);
    assert_eq!(PLAIN.verdict("1.9.1", "1.9.3"), Advice::RestartInPlace);
}

#[test]
fn a_change_is_named_only_by_the_step_that_crosses_it() {
    assert!(PLAIN.says("1.9.7", "1.10.0", "Vault and Consul"));
    assert!(!PLAIN.says("1.8.4", "1.9.7", "Vault") && !PLAIN.says("1.10.0", "2.0.5", "Vault"));
    assert!(PLAIN.says("1.10.5", "1.10.7+ent", "from 1.10.6+ent, batch work"));
}

#[test]
fn jobs_that_need_a_vault_token_block_the_step_to_1_10() {
    let client = using(&[Feature::VaultToken]);
    assert_eq!(client.verdict("1.9.7", "1.10.5"), Advice::FixFirst);
    assert!(client.says("1.9.7", "1.10.5", "(GH-25155; job web)"));
    assert_eq!(client.verdict("1.8.4", "1.9.7"), Advice::RestartInPlace);

    let unknown = Client { features: None, ..PLAIN };
    assert_eq!(unknown.verdict("1.9.7", "1.10.5"), Advice::RestartInPlace);
    assert!(unknown.says("1.9.7", "1.10.5", "GH-25155"));
}

#[test]
fn a_target_that_restores_the_nodes_jobs_wrongly_needs_a_drain() {
    use Advice::{DrainFirst, RestartInPlace};
    let cases = [
        (Feature::Bridge, "1.9.3", "1.9.4", DrainFirst),
        (Feature::Bridge, "1.9.4", "1.9.6", RestartInPlace),
        (Feature::Bridge, "1.9.3", "1.9.7", RestartInPlace),
        (Feature::Cni, "1.10.1", "1.10.5", DrainFirst),
        (Feature::Cni, "1.10.5", "1.11.0", RestartInPlace),
        (Feature::TemplateScript, "1.7.7", "1.8.4", DrainFirst),
        (Feature::TemplateScript, "1.7.7", "1.8.2", RestartInPlace),
    ];
    for (feature, from, to, verdict) in cases {
        assert_eq!(using(&[feature]).verdict(from, to), verdict, "{from} to {to}");
        assert_eq!(PLAIN.verdict(from, to), RestartInPlace, "{from} to {to}");
    }
}

#[test]
fn a_bug_in_the_servers_goes_by_their_version() {
    let status = |servers, to| Client { servers, ..PLAIN }.status(28394, "1.11.3", to);
    assert_eq!(status(Some("2.0.4"), "2.0.5"), Some(BugStatus::Remains));
    assert_eq!(status(Some("2.0.5"), "2.0.4"), None);
    assert_eq!(status(Some("1.11.3"), "2.0.5"), Some(BugStatus::Fixed));
    assert_eq!(status(None, "2.0.5"), Some(BugStatus::Fixed));
}

#[test]
fn a_fix_that_was_undone_is_not_promised() {
    assert_eq!(PLAIN.status(26025, "1.9.7", "1.10.5"), Some(BugStatus::Fixed));
    assert_eq!(PLAIN.status(26025, "1.9.7", "1.10.6+ent"), None);
    assert_eq!(PLAIN.status(26025, "1.9.7", "1.11.3"), None);
    assert!(PLAIN.says("1.9.7", "1.11.3", "batch work that a drain stops is not replaced"));
}

#[test]
fn an_upgrade_from_a_backport_can_bring_a_bug_back() {
    assert_eq!(PLAIN.status(24265, "1.8.6+ent", "1.9.0"), Some(BugStatus::Introduced));
    assert_eq!(PLAIN.status(24265, "1.8.4", "1.9.1"), Some(BugStatus::Remains));
    assert_eq!(PLAIN.status(24265, "1.6.3", "1.7.15+ent"), Some(BugStatus::Fixed));
    assert_eq!(PLAIN.status(24265, "1.9.2", "1.11.3"), None);
}

#[test]
fn another_platforms_bugs_are_left_out() {
    assert_eq!(PLAIN.status(23984, "1.6.3", "1.8.4"), None);
    let windows = Client { platform: Precondition::Windows, ..PLAIN };
    assert_eq!(windows.status(23984, "1.6.3", "1.8.4"), Some(BugStatus::Introduced));
}
