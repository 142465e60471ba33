//! The numbers of tags, and of their values.

pub const SUBFILE_TYPE: u16 = 254;
pub const WIDTH: u16 = 256;
pub const HEIGHT: u16 = 257;
pub const BITS: u16 = 258;
pub const COMPRESSION: u16 = 259;
pub const PHOTOMETRIC: u16 = 262;
pub const FILL_ORDER: u16 = 266;
pub const DESCRIPTION: u16 = 270;
pub const STRIP_OFFSETS: u16 = 273;
pub const SAMPLES: u16 = 277;
pub const ROWS_PER_STRIP: u16 = 278;
pub const STRIP_LENGTHS: u16 = 279;
pub const X_RESOLUTION: u16 = 282;
pub const Y_RESOLUTION: u16 = 283;
pub const PLANAR: u16 = 284;
pub const RESOLUTION_UNIT: u16 = 296;
pub const PREDICTOR: u16 = 317;
pub const COLOR_MAP: u16 = 320;
pub const TILE_WIDTH: u16 = 322;
pub const TILE_HEIGHT: u16 = 323;
pub const TILE_OFFSETS: u16 = 324;
pub const TILE_LENGTHS: u16 = 325;
pub const EXTRA_SAMPLES: u16 = 338;
pub const SAMPLE_FORMAT: u16 = 339;
pub const SUBSAMPLING: u16 = 530;
pub const ICC_PROFILE: u16 = 34675;

/// What EXIF shares with a page: document, make, model, orientation, software, date, artist, host, copyright.
pub const SHARED_WITH_EXIF: [u16; 9] = [269, 271, 272, 274, 305, 306, 315, 316, 33432];
/// The links to EXIF's own directory and to that of the GPS position.
pub const EXIF_LINKS: [u16; 2] = [34665, 34853];
/// Maker notes and the interoperability link hold offsets, which moving them would break.
pub const IMMOVABLE: [u16; 2] = [37500, 40965];
/// GeoTIFF's tags.
pub const GEOGRAPHY: [u16; 6] = [33550, 33922, 34264, 34735, 34736, 34737];
/// The page's name, and GDAL's value for no data.
pub const OTHER_KEPT: [u16; 2] = [285, 42113];

pub const UNCOMPRESSED: u64 = 1;
pub const JPEG: u64 = 7;
pub const DEFLATE: u64 = 8;

pub const WHITE_IS_ZERO: u64 = 0;
pub const BLACK_IS_ZERO: u64 = 1;
pub const RGB: u64 = 2;
pub const PALETTE: u64 = 3;
pub const CMYK: u64 = 5;
pub const YCBCR: u64 = 6;

pub const PREMULTIPLIED_ALPHA: u64 = 1;
pub const STRAIGHT_ALPHA: u64 = 2;
