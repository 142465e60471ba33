//! The options of `faltung filter`.

use std::path::PathBuf;

use clap::ArgGroup;
use faltung::{Border, DType, Device, Direction, Method, Mode, Nan, Pair};
use faltung_io::DEFAULT_MAX_PIXELS;

use super::values::{color, extension, mode, number, pair};

const EXAMPLES: &str = "\
Pairs are rows first; one value stands for both.

Examples:
  faltung filter photo.jpg --gaussian 8 -o soft.jpg
  faltung filter photo.jpg --disk 12 --linear -o bokeh.jpg
  faltung filter photo.jpg --sobel --dtype u8 -o edges.png
  faltung filter photo.jpg --kernel '0 -1 0; -1 5 -1; 0 -1 0' -o sharp.jpg
  faltung filter holiday/ --unsharp 1.5 --out-dir sharp --format png
  faltung filter stack.tif --log 2 -o blobs.tif
  faltung filter sky.fits --kernel psf.fits --normalize --convolve --nan interpolate -o seen.fits
  faltung filter panorama.jpg --gaussian 20 --border nearest,wrap -o soft.jpg
  cat scan.png | faltung filter - --gaussian 1 --stride 2 -o - > half.png";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES, allow_negative_numbers = true)]
#[command(override_usage = "faltung filter <INPUT>... <-o FILE|--out-dir DIR> <FILTER> [OPTIONS]")]
#[command(group(ArgGroup::new("result").required(true)))]
pub struct Args {
    /// JPEG, PNG, PNM, TIFF, WebP, FITS or .npy files, folders of them, or - for the standard input
    #[arg(required = true, value_name = "INPUT")]
    pub inputs: Vec<PathBuf>,

    /// The result, whose extension chooses its format, or - for the standard output
    #[arg(short, long, value_name = "FILE", group = "result")]
    pub output: Option<PathBuf>,

    /// The folder for the results, which get their inputs' names
    #[arg(long, value_name = "DIR", group = "result")]
    pub out_dir: Option<PathBuf>,

    /// The results' extension with --out-dir, or the format with -o - [default: the input's]
    #[arg(long, value_name = "EXT", value_parser = extension)]
    pub format: Option<String>,

    #[command(flatten)]
    pub filter: FilterOptions,

    /// Filter in linear light: undo the sRGB curve first, and apply it again after
    #[arg(long, help_heading = "Values")]
    pub linear: bool,

    /// u8, i8, u16, i16, i32, f32 or f64 [default: the input's, or f32 for a derivative of integers]
    #[arg(long, value_name = "TYPE", help_heading = "Values")]
    pub dtype: Option<DType>,

    /// Multiply the result, as by 255 or 1/8 [default: 1, but white stays white between u8 and u16]
    #[arg(long, value_name = "FACTOR", value_parser = number, help_heading = "Values")]
    pub scale: Option<f64>,

    /// Add this after scaling; 128 shows both signs of a derivative in u8
    #[arg(long, value_name = "VALUE", value_parser = number, default_value = "0")]
    #[arg(help_heading = "Values")]
    pub offset: f64,

    /// Remove transparency by laying the picture on white, black or RRGGBB
    #[arg(long, value_name = "COLOR", value_parser = color, help_heading = "Files")]
    pub background: Option<[u8; 3]>,

    /// The quality of JPEG output; above 90, colour keeps its full resolution [default: 90]
    #[arg(long, value_name = "1..100", value_parser = clap::value_parser!(u8).range(1..=100))]
    #[arg(help_heading = "Files")]
    pub quality: Option<u8>,

    /// Compress TIFF output, without loss
    #[arg(long, help_heading = "Files")]
    pub compress: bool,

    /// Take only this page of a TIFF, or plane of a cube, counted from 0
    #[arg(long, value_name = "N", help_heading = "Files")]
    pub page: Option<usize>,

    /// Refuse an input or output with more pixels
    #[arg(long, value_name = "N", default_value_t = DEFAULT_MAX_PIXELS, help_heading = "Files")]
    pub max_pixels: u64,

    /// Allow replacing an input, the kernel file, or files in --out-dir
    #[arg(long, help_heading = "Files")]
    pub force: bool,

    /// auto, cpu, cuda, cuda:N or vm
    #[arg(long, default_value = "auto", help_heading = "Computing")]
    pub device: Device,

    /// The most CPU threads to use, 0 for all
    #[arg(long, value_name = "N", default_value_t = 0, help_heading = "Computing")]
    pub threads: usize,

    /// Print the plan and the time of each step
    #[arg(long, help_heading = "Computing")]
    pub explain: bool,
}

// What describes a filter, whatever it is applied to.
#[derive(clap::Args)]
#[command(group(ArgGroup::new("filter").required(true)))]
pub struct FilterOptions {
    /// The mean over a window
    #[arg(long = "box", value_name = "N|HxW", value_parser = pair::<usize>)]
    #[arg(group = "filter", help_heading = "Filter")]
    pub box_size: Option<Pair<usize>>,

    /// A Gaussian blur
    #[arg(long, value_name = "SIGMA[,SIGMA]", value_parser = pair::<f64>)]
    #[arg(group = "filter", help_heading = "Filter")]
    pub gaussian: Option<Pair<f64>>,

    /// Sharpen by adding the difference from a Gaussian blur
    #[arg(long, value_name = "SIGMA[,SIGMA]", value_parser = pair::<f64>)]
    #[arg(group = "filter", help_heading = "Filter")]
    pub unsharp: Option<Pair<f64>>,

    /// How much of that difference --unsharp adds [default: 1]
    #[arg(long, value_name = "FACTOR", value_parser = number, help_heading = "Filter")]
    pub amount: Option<f64>,

    /// The strength of edges; --sobel=x and --sobel=y give the signed slope
    #[arg(long, value_name = "x|y", require_equals = true)]
    #[arg(group = "filter", help_heading = "Filter")]
    pub sobel: Option<Option<Direction>>,

    /// The four neighbours less four times the pixel
    #[arg(long, group = "filter", help_heading = "Filter")]
    pub laplace: bool,

    /// The Laplacian of a Gaussian, which finds blobs
    #[arg(long, value_name = "SIGMA[,SIGMA]", value_parser = pair::<f64>)]
    #[arg(group = "filter", help_heading = "Filter")]
    pub log: Option<Pair<f64>>,

    /// The mean over a disk, as of a lens out of focus
    #[arg(long, value_name = "RADIUS", group = "filter", help_heading = "Filter")]
    pub disk: Option<f64>,

    /// Any weights: a text table, a grey picture, a .npy or FITS file, or rows such as '1 2 1; 2 4 2; 1 2 1'
    #[arg(long, value_name = "FILE|TABLE", allow_hyphen_values = true)]
    #[arg(group = "filter", help_heading = "Filter")]
    pub kernel: Option<PathBuf>,

    /// Scale the weights to sum to 1
    #[arg(long, alias = "normalise", help_heading = "Filter")]
    pub normalize: bool,

    /// Convolve instead of correlating, which turns the kernel by half a turn
    #[arg(long, help_heading = "Filter")]
    pub convolve: bool,

    /// same, valid, full, or the padding as TOP,BOTTOM,LEFT,RIGHT
    #[arg(long, default_value = "same", value_parser = mode, help_heading = "Geometry")]
    pub mode: Mode,

    /// constant, nearest, symmetric, reflect101 or wrap [default: symmetric in mode same, else constant]
    #[arg(long, value_name = "NAME[,NAME]", value_parser = pair::<Border>)]
    #[arg(help_heading = "Geometry")]
    pub border: Option<Pair<Border>>,

    /// The value of a constant border, on the input's scale [default: 0]
    #[arg(long, value_name = "VALUE", help_heading = "Geometry")]
    pub cval: Option<f64>,

    /// propagate, or interpolate: leave NaNs out and rescale the other weights
    #[arg(long, value_name = "RULE", default_value = "propagate", help_heading = "Filter")]
    pub nan: Nan,

    /// The tap that lies on the output's own pixel, from 0 [default: size / 2]
    #[arg(long, value_name = "Y,X", value_parser = pair::<usize>, help_heading = "Geometry")]
    pub anchor: Option<Pair<usize>>,

    /// Keep every N-th output
    #[arg(long, value_name = "N[,N]", default_value = "1", value_parser = pair::<usize>)]
    #[arg(help_heading = "Geometry")]
    pub stride: Pair<usize>,

    /// Spread the taps N pixels apart
    #[arg(long, value_name = "N[,N]", default_value = "1", value_parser = pair::<usize>)]
    #[arg(help_heading = "Geometry")]
    pub dilation: Pair<usize>,

    /// auto, direct, separable, box, lowrank or fft
    #[arg(long, default_value = "auto", help_heading = "Computing")]
    pub method: Method,
}
