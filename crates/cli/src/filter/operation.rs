//! The filter that the options describe.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use faltung::{Border, DType, Direction, Filter, Kernel, Mode, Nan};

use super::FilterOptions;
use super::bands::Window;

/// A kernel and the options that go with it.
pub struct Operation<'a> {
    args: &'a FilterOptions,
    pub kernel: Kernel,
    window: Option<Window>,
}

impl<'a> Operation<'a> {
    pub fn new(args: &'a FilterOptions) -> Result<Self> {
        let kernel = chosen_kernel(args)?;
        let kernel = if args.normalize { kernel.normalized()? } else { kernel };
        if let Some(cval) = args.cval {
            let missing = cval.is_nan() && args.nan == Nan::Interpolate;
            ensure!(
                cval.is_finite() || missing,
                "--cval must be finite, or nan with --nan interpolate, not {cval}"
            );
            let constant = args.border.map_or(args.mode != Mode::Same, |border| {
                [border.y, border.x].contains(&Border::Constant)
            });
            ensure!(constant, "--cval has no effect without --border constant");
        }
        Ok(Self { args, kernel, window: None })
    }

    /// The operation on one band of a page.
    pub fn within(&self, window: Option<Window>) -> Self {
        Self { args: self.args, kernel: self.kernel.clone(), window }
    }

    pub fn filter(&self) -> Filter {
        self.filter_with(self.kernel.clone())
    }

    /// The same geometry with other weights.
    pub fn filter_with(&self, kernel: Kernel) -> Filter {
        let FilterOptions { convolve, mode, border, anchor, stride, dilation, method, nan, .. } =
            *self.args;
        let (mode, border, anchor) = match self.window {
            Some(Window { mode, border }) => (mode, Some(border), None),
            None => (mode, border, anchor),
        };
        let mut filter =
            if convolve { Filter::convolve(kernel) } else { Filter::correlate(kernel) };
        if let Some(border) = border {
            filter = filter.border(border);
        }
        if let Some(anchor) = anchor {
            filter = filter.anchor(anchor);
        }
        filter
            .mode(mode)
            .cval(self.cval())
            .stride(stride)
            .dilation(dilation)
            .method(method)
            .nan(nan)
    }

    /// Whether the result is the length of two others, which [`filter`](Self::filter) is one of.
    pub fn is_gradient(&self) -> bool {
        self.args.sobel == Some(None)
    }

    pub fn gradient(&self) -> Option<[Filter; 2]> {
        let part = |direction| self.filter_with(Kernel::sobel(direction));
        self.is_gradient().then(|| [Direction::Y, Direction::X].map(part))
    }

    pub fn is_derivative(&self) -> bool {
        self.args.sobel.is_some() || self.args.laplace || self.args.log.is_some()
    }

    /// The result's type unless an option names one.
    pub fn usual_dtype(&self, input: DType) -> DType {
        if self.is_derivative() && input.is_integer() { DType::F32 } else { input }
    }

    pub fn cval(&self) -> f64 {
        self.args.cval.unwrap_or(0.0)
    }

    /// Whether an output's place differs from that of the input that it stands for.
    pub fn moves_pixels(&self) -> bool {
        self.args.mode != Mode::Same || self.args.stride != 1.into()
    }
}

fn chosen_kernel(args: &FilterOptions) -> Result<Kernel> {
    ensure!(args.amount.is_none() || args.unsharp.is_some(), "--amount needs --unsharp");
    match *args {
        FilterOptions { box_size: Some(size), .. } => Kernel::box_mean(size).context("--box"),
        FilterOptions { gaussian: Some(sigma), .. } => {
            Kernel::gaussian(sigma).context("--gaussian")
        }
        FilterOptions { unsharp: Some(sigma), amount, .. } => {
            Kernel::unsharp(sigma, amount.unwrap_or(1.0)).context("--unsharp")
        }
        FilterOptions { sobel: Some(along), .. } => {
            Ok(Kernel::sobel(along.unwrap_or(Direction::X)))
        }
        FilterOptions { laplace: true, .. } => Ok(Kernel::laplace()),
        FilterOptions { log: Some(sigma), .. } => {
            Kernel::laplacian_of_gaussian(sigma).context("--log")
        }
        FilterOptions { disk: Some(radius), .. } => Kernel::disk(radius).context("--disk"),
        FilterOptions { kernel: Some(ref file_or_table), .. } => load_kernel(file_or_table),
        _ => bail!("choose a filter, such as --gaussian or --kernel"),
    }
}

fn load_kernel(file_or_table: &Path) -> Result<Kernel> {
    let shown = file_or_table.display();
    let Some(table) = file_or_table.to_str().filter(|_| !file_or_table.exists()) else {
        return faltung_io::read_kernel(file_or_table).with_context(|| shown.to_string());
    };
    faltung_io::parse_kernel(table).with_context(|| match table.contains(char::is_alphabetic) {
        true if !table.contains([';', '\n']) => {
            format!("--kernel: {shown} is no file, nor a table")
        }
        _ => "--kernel".into(),
    })
}
