//! Work that may never end, which the server's thread must not do itself.

use anyhow::Result;
use cordon_tracer::core::threads::spawn_without_signals;
use tokio::sync::{Semaphore, oneshot};

/// Does it on a thread of its own. That holds one of `permits` until the work ends, even if the
/// caller has given up, so the number of stuck threads is bounded.
pub async fn on_own_thread<T: Send + 'static>(
    name: &str,
    permits: &'static Semaphore,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T> {
    let permit = permits.acquire().await?;
    let (reply, answer) = oneshot::channel();
    spawn_without_signals(name, move || {
        let _permit = permit;
        let _ = reply.send(work());
    })?;
    Ok(answer.await?)
}
