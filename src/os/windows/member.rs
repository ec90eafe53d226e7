//! Reads how a process will react to a request to stop. Windows reveals only its parent.

use crate::model::Identity;
use crate::model::termination::Member;

pub(crate) fn member(identity: &Identity) -> Member {
    let process = crate::os::process(identity.pid).ok().flatten();
    let parent = process.filter(|it| it.identity.is(identity)).map(|it| it.parent);
    Member { identity: *identity, parent: parent.unwrap_or_default(), ..Member::default() }
}
