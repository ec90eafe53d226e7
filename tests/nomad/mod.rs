//! opsctl against real Nomad.

use crate::support::{Nomad, with_nomad};

#[test]
fn a_client_joins_its_server() {
    with_nomad(|lab| {
        let nomad = Nomad::start(lab);
        assert_eq!(nomad.server.api("nodes")[0]["ID"], nomad.client.node_id());
    });
}
