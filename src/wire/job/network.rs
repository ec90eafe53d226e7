//! The ports of a group.

use std::collections::{BTreeMap, BTreeSet};

use super::fields::{Fields, quote};
use super::unsupported;
use crate::model::job::Port;

#[derive(Default)]
struct Ports {
    /// Their order has no meaning, so it must not make a job look changed.
    by_label: BTreeMap<String, Port>,
    fixed: BTreeSet<u16>,
}

pub(super) fn ports(group: &mut Fields) -> Vec<Port> {
    let mut ports = Ports::default();
    for mut network in group.objects("Networks") {
        listed_ports(&mut network).for_each(|port| ports.add(port));
        network.finish(unsupported::NETWORK);
    }
    ports.by_label.into_values().collect()
}

/// Older jobs have a network in a task's `resources`. Nomad gives its ports other variables than a group's.
pub(super) fn of_task(resources: &mut Fields) {
    for mut network in resources.objects("Networks") {
        for port in listed_ports(&mut network) {
            port.error(
                "",
                "a task's own `port` is not supported: move it to the group's `network`",
            );
        }
        network.finish(unsupported::NETWORK);
    }
}

fn listed_ports<'a>(network: &mut Fields<'a>) -> impl Iterator<Item = Fields<'a>> + use<'a> {
    [network.objects("ReservedPorts"), network.objects("DynamicPorts")].into_iter().flatten()
}

impl Ports {
    fn add(&mut self, mut fields: Fields) {
        let label = fields.text("Label").unwrap_or_default();
        fields.check_name("Label", "port", &label);
        let fixed = fields.number("Value", "static", 0..=u16::MAX).filter(|&port| port != 0);
        if let Some(port) = fixed.filter(|&port| !self.fixed.insert(port)) {
            fields.error("Value", format!("port {port} is asked for twice"));
        }
        // To Nomad, -1 means the host's port, and 0 that there is no mapping.
        let to = fields.number("To", "to", -1..=i32::from(u16::MAX));
        let to = to.and_then(|it| u16::try_from(it).ok()).filter(|&it| it > 0 && Some(it) != fixed);
        if to.is_some() {
            fields.warn(
                "To",
                "`to` sets NOMAD_PORT_<label>, and no port is forwarded to it; use `static`",
            );
        }
        let port = Port { label: label.clone(), fixed, to };
        if label.contains('=') || self.by_label.insert(label.clone(), port).is_some() {
            let label = quote(&label);
            fields.error("Label", format!("the port label {label} is taken or contains '='"));
        }
        fields.finish(unsupported::PORT);
    }
}
