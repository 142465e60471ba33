//! Walking a scan's Huffman codes without decoding them. A GPU's decoders turn a damaged scan into a wrong
//! picture and report success, so they get only files that have passed this walk.

use super::tables::canonical_codes;
use super::{
    APPLICATION_DATA, BASELINE_FRAME, END_OF_IMAGE, FIRST_RESTART, HUFFMAN_TABLES,
    QUANTIZATION_TABLES, START_OF_SCAN, all_segments,
};
use crate::Header;

const RESTART_INTERVAL: u8 = 0xDD;
const COMMENT: u8 = 0xFE;

/// The length up to the end marker, if the file is one baseline scan whose codes make up exactly this picture.
pub fn sound_len(file: &[u8], header: Header) -> Option<usize> {
    let scan = Scan::parse(file, header)?;
    let (mut rest, mut codes) = (file.get(scan.start..)?, Vec::new());
    for (index, first) in (0..scan.units).step_by(scan.interval).enumerate() {
        let (marker, units) = (unstuff(&mut rest, &mut codes)?, scan.units - first);
        let is_last = units <= scan.interval;
        let expected = if is_last { END_OF_IMAGE } else { FIRST_RESTART + (index % 8) as u8 };
        require(marker == expected)?;
        scan.walk(&mut codes, units.min(scan.interval))?;
    }
    Some(file.len() - rest.len())
}

fn require(condition: bool) -> Option<()> {
    condition.then_some(())
}

/// Moves the bytes before the next marker into `codes`, less the zero after each 0xFF, and returns the marker.
fn unstuff(rest: &mut &[u8], codes: &mut Vec<u8>) -> Option<u8> {
    codes.clear();
    loop {
        codes.extend_from_slice(rest.split_off(..=memchr::memchr(0xFF, rest)?)?);
        match *rest.split_off_first()? {
            0 => {}
            marker => return codes.pop().and(Some(marker)),
        }
    }
}

struct Scan {
    /// Where its codes start in the file.
    start: usize,
    /// The coding units in all, and between restart markers.
    units: usize,
    interval: usize,
    /// Two for a block's first coefficient, and two for its others.
    tables: [Option<Table>; 4],
    /// The two tables of each block in a unit.
    blocks: Vec<[usize; 2]>,
}

impl Scan {
    fn parse(file: &[u8], header: Header) -> Option<Self> {
        let (mut frame, mut interval, mut quantizations) = (None, 0, Vec::new());
        let mut tables = [const { None }; 4];
        let mut segments = all_segments(file);
        let (selectors, start) = loop {
            let (marker, range) = segments.next()?;
            let mut content = file.get(range.clone())?;
            match marker {
                BASELINE_FRAME => require(frame.replace(content).is_none())?,
                RESTART_INTERVAL => interval = u16::from_be_bytes(content.try_into().ok()?).into(),
                QUANTIZATION_TABLES => {
                    let (whole, []) = content.as_chunks::<65>() else { return None };
                    require(whole.iter().all(|table| table[0] < 4))?;
                    quantizations.extend(whole.iter().map(|table| table[0]));
                }
                HUFFMAN_TABLES => {
                    while let Some(&name) = content.split_off_first() {
                        require(name & !0x11 == 0)?;
                        let count: usize = content.get(..16)?.iter().map(|&n| usize::from(n)).sum();
                        let table = Table::new(content.split_off(..16 + count)?, name < 0x10)?;
                        tables[usize::from(name >> 3 | name & 1)] = Some(table);
                    }
                }
                START_OF_SCAN => break (content, range.end),
                _ => require(marker == COMMENT || APPLICATION_DATA.contains(&marker))?,
            }
        };

        let count = header.color.channels();
        let [height, width] = [header.height, header.width].map(|side| (side as u16).to_be_bytes());
        let size = [8, height[0], height[1], width[0], width[1], count as u8];
        let components = frame?.strip_prefix(&size)?;
        let selectors = selectors.strip_prefix(&[count as u8])?.strip_suffix(&[0, 63, 0])?;
        require(components.len() == 3 * count && selectors.len() == 2 * count)?;
        let (mut blocks, mut unit) = (Vec::new(), [8, 8]);
        for (&[name, sampling, steps], &[selected, codes]) in
            components.as_chunks().0.iter().zip(selectors.as_chunks().0)
        {
            let [across, down] = [sampling >> 4, sampling & 0xF].map(usize::from);
            // Only the first of several components may have more than one block in a unit.
            let most = if count > 1 && blocks.is_empty() { 8 } else { 1 };
            require((1..=most).contains(&(across * down)))?;
            require(name == selected && codes & !0x11 == 0 && quantizations.contains(&steps))?;
            unit = [unit[0] * down, unit[1] * across];
            let pair = [codes >> 4, 2 | codes & 1].map(usize::from);
            blocks.extend(std::iter::repeat_n(pair, across * down));
        }
        let units = header.height.div_ceil(unit[0]) * header.width.div_ceil(unit[1]);
        let interval = if interval == 0 { units } else { interval };
        Some(Self { start, units, interval, tables, blocks })
    }

    /// Succeeds if `codes` are this many units, and less than a byte of padding.
    fn walk(&self, codes: &mut Vec<u8>, units: usize) -> Option<()> {
        let len = codes.len();
        codes.extend([0; 8]);
        let mut at = 0;
        for _ in 0..units {
            for &[first, others] in &self.blocks {
                let [first, others] = [first, others].map(|table| self.tables[table].as_ref());
                at = others?.skip_block(first?, codes, at)?;
            }
        }
        require(at.div_ceil(8) == len)
    }
}

/// At least 57 bits from a position on, the first of them at the top.
#[inline(always)]
fn window_at(codes: &[u8], at: usize) -> Option<u64> {
    Some(u64::from_be_bytes(*codes.get(at / 8..)?.first_chunk()?) << (at % 8))
}

/// What one code, or a run of them, passes over.
#[derive(Clone, Copy, Default)]
struct Step {
    /// With the bits of the values; 0 if there is no such code.
    bits: u8,
    /// The coefficients, plus [`Step::END`] after the code that ends a block.
    places: u8,
}

impl Step {
    const END: u8 = 128;
}

struct Table {
    /// By the next [`Table::BITS`] bits: the first code and its length, and all codes that lie within them.
    single: Box<[(Step, u8); 1 << Self::BITS]>,
    several: Box<[Step; 1 << Self::BITS]>,
    /// By the next 16 bits, counted back from the last: the codes that are longer.
    long: Vec<Step>,
}

impl Table {
    const BITS: u8 = 12;

    fn new(definition: &[u8], is_first: bool) -> Option<Self> {
        let mut table = Self {
            single: Box::new([Default::default(); _]),
            several: Box::new([Step::default(); _]),
            long: Vec::new(),
        };
        for (symbol, (code, len)) in (0..=u8::MAX).zip(canonical_codes(definition)) {
            let (code, len) = (code as usize, len as u8);
            require(code >> len == 0)?;
            let (size, places) = match (symbol >> 4, symbol & 0xF) {
                _ if len == 0 => continue,
                (0, size @ ..=11) if is_first => (size, 1),
                _ if is_first => continue,
                (0, 0) => (0, Step::END),
                (15, 0) => (0, 16),
                (zeros, size @ 1..=10) => (size, zeros + 1),
                _ => continue,
            };
            let step = Step { bits: len + size, places };
            if let Some(free) = Self::BITS.checked_sub(len) {
                table.single[code << free..][..1 << free].fill((step, len));
            } else {
                let end = (1 << 16) - (code << (16 - len));
                table.long.resize(table.long.len().max(end), Step::default());
                table.long[end - (1 << (16 - len))..end].fill(step);
            }
        }
        if !is_first {
            *table.several = std::array::from_fn(|bits| table.run(bits));
        }
        Some(table)
    }

    /// The codes that lie within `bits`, up to the end of a block.
    fn run(&self, bits: usize) -> Step {
        let mut run = Step::default();
        while run.places < 64 && run.bits < Self::BITS {
            let (next, len) = self.single[(bits << run.bits) % (1 << Self::BITS)];
            if len == 0 || run.bits + len > Self::BITS {
                break;
            }
            run = Step { bits: run.bits + next.bits, places: run.places + next.places };
        }
        run
    }

    #[inline(always)]
    fn step(&self, window: u64) -> Option<Step> {
        match self.single[(window >> (64 - Self::BITS)) as usize] {
            (_, 0) => self.long.get((!window >> 48) as usize).copied().filter(|step| step.bits > 0),
            (step, _) => Some(step),
        }
    }

    /// The position after a block. `first` is the table of its first coefficient.
    #[inline(always)]
    fn skip_block(&self, first: &Self, codes: &[u8], mut at: usize) -> Option<usize> {
        let mut window = window_at(codes, at)?;
        let mut step = first.step(window)?;
        let mut place = 0;
        loop {
            // The next window is loaded while this one, which has room for a step's 27 bits, serves a look-up.
            at += usize::from(step.bits);
            place += step.places;
            if place >= 64 {
                return (place == 64 || place > Step::END).then_some(at);
            }
            let ahead = window << step.bits;
            window = window_at(codes, at)?;
            step = self.several[(ahead >> (64 - Self::BITS)) as usize];
            // A full block has no end code, so a run that gets that far may be partly the next block's.
            if step.bits == 0 || place + step.places % Step::END >= 64 {
                step = self.step(window)?;
            }
        }
    }
}
