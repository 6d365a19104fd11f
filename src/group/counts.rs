//! A multiset, for what several members of a group have in common.

use std::borrow::Borrow;
use std::collections::BTreeMap;

pub struct Counts<K>(BTreeMap<K, usize>);

impl<K> Default for Counts<K> {
    fn default() -> Self {
        Counts(BTreeMap::new())
    }
}

impl<K: Ord + Clone> Counts<K> {
    pub fn get<Q: Ord + ?Sized>(&self, key: &Q) -> usize
    where
        K: Borrow<Q>,
    {
        self.0.get(key).copied().unwrap_or(0)
    }

    pub fn add<'a>(&mut self, keys: impl IntoIterator<Item = &'a K>)
    where
        K: 'a,
    {
        for key in keys {
            *self.0.entry(key.clone()).or_default() += 1;
        }
    }

    pub fn remove<'a>(&mut self, keys: impl IntoIterator<Item = &'a K>)
    where
        K: 'a,
    {
        for key in keys {
            match self.0.get_mut(key) {
                Some(count) if *count > 1 => *count -= 1,
                _ => drop(self.0.remove(key)),
            }
        }
    }

    pub fn keys(&self) -> impl Iterator<Item = &K> {
        self.0.keys()
    }

    pub fn most_common(&self) -> Option<&K> {
        self.0.iter().max_by_key(|(_, count)| **count).map(|(key, _)| key)
    }
}
