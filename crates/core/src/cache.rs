use std::sync::Mutex;

/// Values that are costly to make, kept within a budget; the one unused for longest goes first.
#[derive(Debug)]
pub struct Cache<K, V> {
    /// The key, the value and its share of the budget, most recently used last.
    entries: Mutex<Vec<(K, V, usize)>>,
    budget: usize,
}

impl<K: PartialEq, V: Clone> Cache<K, V> {
    /// The most entries, which keeps a look-up short.
    const MAX_ENTRIES: usize = 256;

    /// An empty cache whose entries' sizes will not add up to more than `budget`.
    pub const fn new(budget: usize) -> Self {
        Self { entries: Mutex::new(Vec::new()), budget }
    }

    /// The value for `key`, made by `make` along with its size if it is not here.
    ///
    /// A cache that stays locked is passed by, so a forked child never waits for a thread that it lacks.
    pub fn get_or_make<E>(
        &self,
        key: K,
        make: impl FnOnce() -> Result<(V, usize), E>,
    ) -> Result<V, E> {
        let lock = || {
            (0..1000).find_map(|_| {
                self.entries.try_lock().inspect_err(|_| std::thread::yield_now()).ok()
            })
        };
        if let Some(mut entries) = lock()
            && let Some(place) = entries.iter().rposition(|entry| entry.0 == key)
        {
            entries[place..].rotate_left(1);
            return Ok(entries[entries.len() - 1].1.clone());
        }
        let (value, size) = make()?;
        let mut evicted = Vec::new();
        if let Some(mut entries) = lock().filter(|_| size <= self.budget) {
            entries.push((key, value.clone(), size));
            while entries.len() > Self::MAX_ENTRIES
                || entries.iter().map(|entry| entry.2).sum::<usize>() > self.budget
            {
                evicted.push(entries.remove(0));
            }
        }
        Ok(value)
    }
}

#[cfg(test)]
mod tests {
    use super::Cache;

    #[test]
    fn the_least_recently_used_entry_leaves_when_the_budget_is_full() {
        let cache = Cache::new(10);
        let made = |key: char, size| {
            let mut made = false;
            cache.get_or_make(key, || Ok::<_, ()>((made = true, size))).map(|()| made).unwrap()
        };
        assert_eq!(
            [made('a', 4), made('b', 4), made('a', 4), made('c', 4)],
            [true, true, false, true]
        );
        assert_eq!(
            [made('a', 4), made('z', 11), made('c', 4), made('b', 4)],
            [false, true, false, true]
        );
    }
}
