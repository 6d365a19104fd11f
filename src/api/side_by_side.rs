//! Running the parts of a request together, so that they share a sync.

use futures_util::future::join_all;

/// A part in progress takes kilobytes, for a few bytes of the request.
const AT_ONCE: usize = 256;

/// The outcome of each part, in order.
pub(super) async fn side_by_side<'a, T, F: Future>(
    parts: &'a [T],
    run: impl Fn(&'a T) -> F,
) -> Vec<F::Output> {
    let mut outcomes = Vec::with_capacity(parts.len());
    for some in parts.chunks(AT_ONCE) {
        let running = join_all(some.iter().map(&run));
        outcomes.extend(running.await);
    }
    outcomes
}
