//! Device memory and the address map.
//!
//! The top 24 bits of a generic address choose a window: one for each state space, then one for each
//! allocation. An allocation starts in the middle of its window, so no overrun reaches a neighbour.
//! Shared addresses repeat the idea: bits 20 and up number the variable, and the rest are the true offset.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};

use crate::error::{Error, Place};
use crate::heap::Heap;
use crate::lanes::{LANES, Mask, WARP, is_run, ones};
use crate::limits;
use crate::types::Space;

const WINDOW_SHIFT: u32 = 40;
pub const SHARED_WINDOW: u32 = 1;
pub const LOCAL_WINDOW: u32 = 2;
pub const PARAMETER_WINDOW: u32 = 3;
pub const FUNCTION_WINDOW: u32 = 4;
pub const FIRST_ALLOCATION: u32 = 16;

pub const fn window_of(address: u64) -> u32 {
    (address >> WINDOW_SHIFT) as u32
}

pub const fn window_base(window: u32) -> u64 {
    (window as u64) << WINDOW_SHIFT | 1 << (WINDOW_SHIFT - 1)
}

/// The window of a state space whose own addresses have 32 bits.
pub fn window_of_space(space: Space) -> Option<u32> {
    match space {
        Space::Shared => Some(SHARED_WINDOW),
        Space::Local => Some(LOCAL_WINDOW),
        Space::Parameter => Some(PARAMETER_WINDOW),
        _ => None,
    }
}

pub const SHARED_VARIABLE_SHIFT: u32 = 20;

/// The number of a variable that spans all of shared memory, for descriptors, which hold only an offset.
pub const ALL_SHARED: usize = limits::SHARED_VARIABLES + 1;

/// The generic address of a shared variable. Number 0 is the dynamic shared memory.
pub fn shared_address(number: usize, offset: u32) -> u64 {
    window_base(SHARED_WINDOW) + ((number as u64 + 1) << SHARED_VARIABLE_SHIFT) + u64::from(offset)
}

/// What unwritten memory holds: a NaN in every float format, so that its use shows.
const POISON: u32 = u32::MAX;

/// Bytes that blocks on several host threads may touch at once, as a racy kernel makes them.
#[derive(Default)]
pub struct Words(pub Vec<AtomicU32>);

impl Words {
    pub fn new(bytes: usize) -> Option<Self> {
        let mut words = Vec::new();
        words.try_reserve_exact(bytes.div_ceil(4)).ok()?;
        words.resize_with(bytes.div_ceil(4), || AtomicU32::new(POISON));
        Some(Self(words))
    }

    pub fn poison(&mut self) {
        self.0.iter_mut().for_each(|word| *word.get_mut() = POISON);
    }

    /// Reads an aligned piece of 1, 2 or 4 bytes.
    #[inline(always)]
    pub fn get(&self, offset: u32, bytes: u32) -> u32 {
        let word = self.0[offset as usize / 4].load(Relaxed);
        if bytes == 4 { word } else { word >> (offset % 4 * 8) & ((1 << (bytes * 8)) - 1) }
    }

    /// Writes an aligned piece of 1, 2 or 4 bytes.
    #[inline(always)]
    pub fn set(&self, offset: u32, bytes: u32, value: u32) {
        let word = &self.0[offset as usize / 4];
        if bytes == 4 {
            word.store(value, Relaxed);
        } else {
            // Another block may be writing the other bytes of this word.
            let change = (self.get(offset, bytes) ^ value) & ((1 << (bytes * 8)) - 1);
            word.fetch_xor(change << (offset % 4 * 8), Relaxed);
        }
    }

    /// Reads the word at each lane's offset, `skip` bytes on.
    pub fn gather(&self, lanes: Mask, offsets: &[u32; LANES], skip: u32, row: &mut [u32; LANES]) {
        let words = &self.0[skip as usize / 4..];
        for (warp, (row, offsets)) in
            row.as_chunks_mut::<WARP>().0.iter_mut().zip(offsets.as_chunks::<WARP>().0).enumerate()
        {
            let mut load =
                |lane: usize| row[lane] = words[offsets[lane] as usize / 4].load(Relaxed);
            match lanes.0[warp] {
                u32::MAX if is_run(offsets, 4) => {
                    let run = &words[offsets[0] as usize / 4..][..WARP];
                    (0..WARP).for_each(|lane| row[lane] = run[lane].load(Relaxed));
                }
                u32::MAX => (0..WARP).for_each(load),
                bits => ones(bits).for_each(|lane| load(lane % WARP)),
            }
        }
    }

    /// Writes the word at each lane's offset, `skip` bytes on.
    pub fn scatter(&self, lanes: Mask, offsets: &[u32; LANES], skip: u32, row: &[u32; LANES]) {
        let words = &self.0[skip as usize / 4..];
        for (warp, (row, offsets)) in
            row.as_chunks::<WARP>().0.iter().zip(offsets.as_chunks::<WARP>().0).enumerate()
        {
            let store = |lane: usize| words[offsets[lane] as usize / 4].store(row[lane], Relaxed);
            match lanes.0[warp] {
                u32::MAX if is_run(offsets, 4) => {
                    let run = &words[offsets[0] as usize / 4..][..WARP];
                    (0..WARP).for_each(|lane| run[lane].store(row[lane], Relaxed));
                }
                u32::MAX => (0..WARP).for_each(store),
                bits => ones(bits).for_each(|lane| store(lane % WARP)),
            }
        }
    }

    /// As [`Self::set`] for 1 or 2 bytes, where no other host thread can be writing.
    #[inline(always)]
    pub fn set_alone(&self, offset: u32, bytes: u32, value: u32) {
        let (word, shift) = (&self.0[offset as usize / 4], offset % 4 * 8);
        let (old, mask) = (word.load(Relaxed), !(u32::MAX << (bytes * 8)) << shift);
        word.store(old & !mask | value << shift & mask, Relaxed);
    }

    pub fn read(&self, offset: u32, bytes: &mut [u8]) {
        let (head, rest) =
            bytes.split_at_mut((offset.wrapping_neg() as usize % 4).min(bytes.len()));
        let (words, tail) = rest.as_chunks_mut();
        let middle = offset + head.len() as u32;
        let edges = (offset..).zip(head).chain((middle + 4 * words.len() as u32..).zip(tail));
        edges.for_each(|(offset, byte)| *byte = self.get(offset, 1) as u8);
        words
            .iter_mut()
            .zip(&self.0[middle as usize / 4..])
            .for_each(|(to, word)| *to = word.load(Relaxed).to_le_bytes());
    }

    pub fn write(&self, offset: u32, bytes: &[u8]) {
        let (head, rest) = bytes.split_at((offset.wrapping_neg() as usize % 4).min(bytes.len()));
        let (words, tail) = rest.as_chunks();
        let middle = offset + head.len() as u32;
        let edges = (offset..).zip(head).chain((middle + 4 * words.len() as u32..).zip(tail));
        edges.for_each(|(offset, &byte)| self.set(offset, 1, byte.into()));
        words
            .iter()
            .zip(&self.0[middle as usize / 4..])
            .for_each(|(from, word)| word.store(u32::from_le_bytes(*from), Relaxed));
    }
}

pub struct Allocation {
    pub words: Words,
    pub bytes: u32,
    /// The module variable that it holds, if any.
    pub variable: Option<String>,
    pub constant: bool,
    /// Set by a store that no check watches.
    pub written_unchecked: AtomicBool,
    /// Present if a kernel allocated it, and set once a kernel has freed it.
    pub freed_by_kernel: Option<AtomicBool>,
}

impl Allocation {
    pub fn new(bytes: usize) -> Option<Self> {
        Some(Self {
            words: Words::new(bytes)?,
            bytes: bytes as u32,
            variable: None,
            constant: false,
            written_unchecked: false.into(),
            freed_by_kernel: None,
        })
    }

    fn is_live(&self) -> bool {
        !self.freed_by_kernel.as_ref().is_some_and(|freed| freed.load(Relaxed))
    }
}

/// The allocations of a machine, by window. Windows are never reused, so a stale pointer stays invalid.
pub struct Memory {
    pub allocations: BTreeMap<u32, Allocation>,
    /// What the running launch has allocated, in the windows from `next_window` on.
    heap: Heap,
    next_window: u32,
    used: u64,
    pub limit: u64,
}

impl Default for Memory {
    fn default() -> Self {
        Self {
            allocations: BTreeMap::new(),
            heap: Heap::default(),
            next_window: FIRST_ALLOCATION,
            used: 0,
            limit: limits::DEFAULT_MEMORY_BYTES,
        }
    }
}

impl Memory {
    pub fn available(&self) -> u64 {
        self.limit.saturating_sub(self.used)
    }

    pub fn allocate(
        &mut self,
        bytes: usize,
        variable: Option<String>,
        constant: bool,
    ) -> Result<u64, Error> {
        let refuse = |why: String| Error::Memory(format!("cannot allocate {bytes} bytes: {why}"));
        if bytes > limits::ALLOCATION_BYTES {
            return Err(refuse(format!("an allocation has at most {}", limits::ALLOCATION_BYTES)));
        }
        if bytes as u64 > self.available() {
            return Err(refuse(format!(
                "{} of the machine's {} are in use",
                self.used, self.limit
            )));
        }
        if self.next_window > window_of(u64::MAX) {
            return Err(refuse("this machine has used up its 16 million addresses".into()));
        }
        let plain =
            Allocation::new(bytes).ok_or_else(|| refuse("the host is out of memory".into()))?;
        self.allocations.insert(self.next_window, Allocation { variable, constant, ..plain });
        self.next_window += 1;
        self.used += bytes as u64;
        Ok(window_base(self.next_window - 1))
    }

    pub fn free(&mut self, address: u64) -> Result<(), Error> {
        let (allocation, offset) = self.find(address, 0)?;
        if offset != 0 || allocation.variable.is_some() {
            return Err(Error::Memory(format!(
                "cannot free {address:#x}: no allocation returned this address"
            )));
        }
        self.used -= u64::from(allocation.bytes);
        self.allocations.remove(&window_of(address));
        Ok(())
    }

    pub fn free_all(&mut self) {
        self.allocations.clear();
        self.used = 0;
    }

    /// The `malloc` of a kernel. `None` if it is past a limit.
    pub fn allocate_in_launch(&self, bytes: u64) -> Option<u64> {
        let window = self.next_window + self.heap.push(bytes, self.available())?;
        (window <= window_of(u64::MAX)).then(|| window_base(window))
    }

    /// Adopts what a launch has allocated, and drops what it has freed. Returns the windows of the latter.
    pub fn end_launch(&mut self) -> Vec<u32> {
        for allocation in std::mem::take(&mut self.heap).into_allocations() {
            self.used += u64::from(allocation.bytes);
            self.allocations.insert(self.next_window, allocation);
            self.next_window += 1;
        }
        let freed = self.allocations.extract_if(.., |_, allocation| !allocation.is_live());
        freed
            .inspect(|(_, allocation)| self.used -= u64::from(allocation.bytes))
            .map(|(window, _)| window)
            .collect()
    }

    fn get_even_if_freed(&self, window: u32) -> Option<&Allocation> {
        window
            .checked_sub(self.next_window)
            .map_or_else(|| self.allocations.get(&window), |index| self.heap.get(index))
    }

    pub fn get(&self, window: u32) -> Option<&Allocation> {
        self.get_even_if_freed(window).filter(|allocation| allocation.is_live())
    }

    pub fn is_freed(&self, window: u32) -> bool {
        let earlier = (FIRST_ALLOCATION..self.next_window).contains(&window);
        self.get_even_if_freed(window).map_or(earlier, |allocation| !allocation.is_live())
    }

    /// The allocation that holds these bytes, and their offset in it.
    pub fn find(&self, address: u64, bytes: usize) -> Result<(&Allocation, u32), Error> {
        let window = window_of(address);
        let offset = address.wrapping_sub(window_base(window));
        match self.allocations.get(&window) {
            Some(found) if offset.saturating_add(bytes as u64) <= found.bytes.into() => {
                Ok((found, offset as u32))
            }
            _ => Err(Error::Memory(match self.place(address) {
                Some(place) => format!("cannot access {bytes} bytes at {place}"),
                None => format!("{address:#x} is not a device address"),
            })),
        }
    }

    /// Describes an address in or near an allocation.
    pub fn place(&self, address: u64) -> Option<Place> {
        let window = window_of(address);
        let number = window.wrapping_sub(FIRST_ALLOCATION);
        let (allocation, bytes) = match self.get(window) {
            Some(Allocation { variable: Some(name), bytes, .. }) => {
                (format!("variable `{name}`"), *bytes)
            }
            Some(found) => (format!("allocation {number}"), found.bytes),
            None if self.is_freed(window) => (format!("freed allocation {number}"), 0),
            None => return None,
        };
        Some(Place {
            allocation,
            offset: address.wrapping_sub(window_base(window)) as i64,
            bytes: bytes.into(),
        })
    }
}
