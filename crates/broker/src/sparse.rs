//! Giving back the room of a map that has emptied.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash};

/// Call after a removal, since a map keeps its largest size otherwise. Returns whether it shrank.
pub(crate) fn shrink_if_sparse<K: Eq + Hash, V, S: BuildHasher>(map: &mut HashMap<K, V, S>) -> bool {
    let is_sparse = map.capacity() > 64 && map.len() < map.capacity() / 8;
    if is_sparse {
        map.shrink_to(2 * map.len());
    }
    is_sparse
}
