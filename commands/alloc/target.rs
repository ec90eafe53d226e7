//! Finding the allocation that an action is for.

use opsctl::client::Session;
use opsctl::remedy::AllocationTarget;

use crate::commands::context::block_on;
use crate::commands::waiting::WaitArgs;
use crate::commands::{Context, Failure};

/// Also checks that the allocation has the task, if one is named.
pub(super) async fn find(
    session: &Session,
    query: &str,
    task: Option<&str>,
) -> Result<AllocationTarget, Failure> {
    let allocation = session.find_allocation(query).await?;
    if task.is_some() {
        allocation.choose_task(task).map_err(Failure::bad_name)?;
    }
    Ok(AllocationTarget::new(allocation))
}

/// As [`find`], for an action that waits for its result.
pub(super) fn awaited(
    context: &Context,
    query: &str,
    task: Option<&str>,
    waiting: &WaitArgs,
) -> Result<AllocationTarget, Failure> {
    let target = block_on(async { find(&context.session().await?, query, task).await })?;
    Ok(AllocationTarget { wait: waiting.limit(), ..target })
}
