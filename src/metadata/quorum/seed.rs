//! Starting a quorum's log from an image that was made elsewhere.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use super::{LogId, Member, Membership, Seat, Snapshot, Store, Vote, encode};
use crate::host::{Host, Mode};
use crate::metadata::image::{Endpoint, Image};

/// Whether `dir` has a quorum log.
pub fn exists_in(host: &Host, dir: &Path) -> bool {
    host.disk().open(&Store::path_in(dir), Mode::Existing).is_ok()
}

/// Writes, in one step, the log of a cluster whose only voter is `member`.
pub async fn seed(
    host: Host,
    dir: &Path,
    cluster_id: &str,
    member: Member,
    image: &Image,
) -> io::Result<()> {
    let store = Store::open(host, dir.to_owned()).await?;
    store.adopt(cluster_id);
    // The id that a founder's first entry gets. The member fills in its address when it starts.
    let last = Some(LogId::new(Vote::new(0, member).leader_id, 0));
    let seat = Seat { endpoint: Endpoint::default(), broker: true, retired: false };
    let membership = Membership::new(last, BTreeMap::from([(member, seat)]).into());
    store.install_snapshot(Snapshot { last, membership, image: encode(image) }).await
}
