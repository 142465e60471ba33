//! The loader alone: a kernel loads one tile a block and writes out what shared memory then holds.

use faltung_core::{Axis, Border, DType, Image, Layout, Shape};
use faltung_ptx::Builder;
use faltung_testkit::{Arrangement, Case, Weights};
use rayon::prelude::*;

use super::*;
use crate::Gpu;
use crate::driver::Launch;
use crate::kernels::{Args, ArrayArgs, encode};
use crate::tests::devices;

const CVAL: f64 = 77.0;

struct Trial {
    tile: Tile,
    threads: usize,
    image: Shape,
    /// The rows and the elements from one block's core to the next's.
    spacing: (usize, usize),
}

impl Trial {
    fn size(&self) -> (usize, usize) {
        (self.tile.height(), self.tile.halo.left + self.tile.columns + self.tile.halo.right)
    }

    fn ptx(&self, gpu: &Gpu) -> String {
        let (tile, (rows, columns), size) = (self.tile, self.size(), self.tile.dtype.size() as i32);
        let k = Builder::new("dump", self.threads, gpu.target().arch);
        let context = Context::new(&k);
        let (row, element) =
            (context.block_y * self.spacing.0 as i32, context.block_x * self.spacing.1 as i32);
        tile.load(context, k.shared_memory(), row, element);
        Tile::arrive(context);
        let dump = context.plane_of(|a| &a.output).row(context.block_y);
        k.repeat(k.thread(), (rows * columns) as i32, self.threads as i32, |i| {
            let (row, column) = i.div_rem(columns as i32);
            let from = k.shared_memory().offset(tile.skew_bytes())
                + (row * tile.pitch() as i32 + column * size);
            let to = dump + context.block_x.mul_add((rows * columns) as i32, i) * size;
            store_raw(to, tile.dtype, &load_raw(from, tile.dtype));
        });
        k.finish()
    }

    fn run(&self, gpu: &Gpu, ptx: &str, arrangement: Arrangement) -> faltung_core::Result<()> {
        let (Tile { dtype, channels, halo, .. }, (rows, columns)) = (self.tile, self.size());
        let function = gpu.device.driver.compile("dump", ptx)?;
        let input = Case {
            input: (dtype, arrangement),
            ..Case::new(dtype, self.image, Weights::mean(1, 1))
        }
        .input();
        let source = gpu.upload(input.buffer.view())?;
        let (down, across) = (
            self.image.height.div_ceil(self.spacing.0),
            input.layout.row_len().div_ceil(self.spacing.1),
        );
        let dumps = Layout::interleaved(dtype, Shape::new(down, across * rows * columns))?;

        for (i, border) in Border::ALL.into_iter().enumerate() {
            // So many outputs that every position counts as read.
            let axis = |len, border| Axis { output: 10_000, border, ..Axis::identity(len) };
            let (y, x) = (
                axis(self.image.height, border),
                axis(self.image.width, Border::ALL[(i + rows) % 5]),
            );
            let result = gpu.upload(Image::zeros(dumps)?.view())?;
            let args = Args {
                input: ArrayArgs::new(
                    source.address() + (input.origin * dtype.size()) as u64,
                    &input.layout,
                    CHUNK,
                ),
                output: ArrayArgs::new(result.address(), &dumps, 1),
                y: y.into(),
                x: x.into(),
                cval_elements: bytemuck::cast(encode(dtype, CVAL)),
                ..Args::default()
            };
            let (grid, shared_bytes) = ([across as u32, down as u32, 1], self.tile.bytes() as u32);
            let launch = Launch { grid, threads: self.threads as u32, shared_bytes };
            // SAFETY: the arguments describe the two images, which outlive the download.
            unsafe {
                gpu.device.driver.launch(&*function, launch, &[bytemuck::bytes_of(&args)], 0)
            }?;

            let found = result.download()?;
            let (found, image) = (found.view(), input.view());
            for (block_y, i) in
                (0..down).flat_map(|block_y| (0..dumps.row_len()).map(move |i| (block_y, i)))
            {
                let row = (block_y * self.spacing.0 + i / columns % rows) as i64 - halo.top as i64;
                let element =
                    (i / (rows * columns) * self.spacing.1 + i % columns) as i64 - halo.left as i64;
                let (pixel, channel) =
                    (element.div_euclid(channels as i64), element.rem_euclid(channels as i64));
                let source = y.fold().source(row).zip(x.fold().source(pixel));
                let expected =
                    source.map_or(Some(CVAL), |(y, x)| image.get([0, y, x, channel as usize]));
                assert_eq!(
                    found.get([0, block_y, i, 0]),
                    expected,
                    "{:?} at {row}, {element}: {y:?} {x:?}",
                    self.tile
                );
            }
        }
        Ok(())
    }
}

#[test]
fn every_tile_of_a_small_image_holds_its_halo() {
    let mut tiles = Vec::new();
    for dtype in [DType::U8, DType::I16, DType::F32] {
        for (rows, columns) in (1..=6).flat_map(|rows| (1..=5).map(move |columns| (rows, columns)))
        {
            tiles.extend((0..16).map(|sides: usize| {
                let [top, bottom, left, right] = [0, 1, 2, 3].map(|side| 1 + (sides >> side & 1));
                Tile { dtype, channels: 1, rows, columns, halo: Halo { top, bottom, left, right } }
            }));
        }
    }
    tiles.into_par_iter().enumerate().for_each(|(i, tile)| {
        let trial = Trial {
            tile,
            threads: [1, 7, 32, 40][i / 3 % 4],
            image: Shape::new(6, 5),
            spacing: (1, 1),
        };
        // A real GPU takes a sample, since it compiles a hundred times more slowly.
        for gpu in devices(i).iter().take(if i % 23 == 0 { 2 } else { 1 }) {
            trial
                .run(
                    gpu,
                    &trial.ptx(gpu),
                    [Arrangement::Interleaved, Arrangement::Pitched][i / 5 % 2],
                )
                .unwrap();
        }
    });
}

fn wide_trial(dtype: DType, channels: usize, threads: usize) -> Trial {
    let tile = Tile {
        dtype,
        channels,
        rows: 7,
        columns: 48,
        halo: Halo { top: 2, bottom: 1, left: 5, right: 19 },
    };
    Trial {
        tile,
        threads,
        image: Shape::new(23, 170 / channels).channels(channels),
        spacing: (7, 48),
    }
}

#[test]
fn whole_chunks_arrive_from_aligned_and_unaligned_rows() {
    for (i, dtype) in DType::ALL.into_iter().enumerate() {
        for (turn, (channels, threads)) in [(1, 64), (3, 3), (4, 100)].into_iter().enumerate() {
            let trial = wide_trial(dtype, channels, threads);
            for gpu in devices(i + turn) {
                for arrangement in
                    [Arrangement::Pitched, Arrangement::Cropped, Arrangement::BottomUp]
                {
                    trial.run(gpu, &trial.ptx(gpu), arrangement).unwrap();
                }
            }
        }
    }
}

#[test]
fn the_checks_notice_a_missing_barrier_or_wait() {
    let (gpu, trial) = (&devices(1)[0], wide_trial(DType::F32, 1, 64));
    for statement in ["bar.sync 0;", "cp.async.wait_all;"] {
        let ptx = trial.ptx(gpu);
        assert!(ptx.contains(statement));
        let error = trial.run(gpu, &ptx.replace(statement, ""), Arrangement::Pitched).unwrap_err();
        assert!(error.to_string().contains("shared"), "{error}");
    }
}
