//! Pictures: binary PPM files, which every image tool writes, and resizing.

use crate::Error;

type Pixel = [f32; 3];

/// A picture of at least one pixel, in red, green and blue from 0 to 1.
#[derive(Clone, Debug)]
pub struct Image {
    width: usize,
    /// Line by line.
    pixels: Vec<Pixel>,
}

impl Image {
    /// Reads a binary PPM file (P6) of one or two bytes for each value.
    pub fn from_ppm(bytes: &[u8]) -> Result<Self, Error> {
        let mut rest =
            bytes.strip_prefix(b"P6").ok_or("it is no binary PPM file; convert it, as `magick IN OUT.ppm` does")?;
        let mut field = |name| number(&mut rest).ok_or_else(|| format!("its {name} is not a number from 1 to 65535"));
        let (width, height, largest) = (field("width")?, field("height")?, field("largest value")?);
        let size = if largest < 256 { 1 } else { 2 };
        let data = rest.get(1..).and_then(|data| data.get(..width.checked_mul(height)?.checked_mul(3 * size)?));
        let data = data.ok_or_else(|| format!("it is too short for {width} by {height} pixels"))?;
        let value = |bytes: &[u8]| bytes.iter().fold(0.0, |high, &low| 256.0 * high + f32::from(low)) / largest as f32;
        let pixel = |bytes: &[u8]| [0, 1, 2].map(|channel| value(&bytes[channel * size..][..size]));
        Ok(Self { width, pixels: data.chunks(3 * size).map(pixel).collect() })
    }

    /// Its pixels, line by line, once it is stretched to a square.
    pub(crate) fn resized(&self, side: usize) -> Vec<Pixel> {
        self.stretched_and_transposed(side).stretched_and_transposed(side).pixels
    }

    /// Brings each line to `len` pixels with a triangular filter, which widens as the picture shrinks, as Pillow's does.
    fn stretched_and_transposed(&self, len: usize) -> Self {
        let (scale, mut pixels) = (self.width as f32 / len as f32, Vec::new());
        let reach = scale.max(1.0);
        for centre in (0..len).map(|x| (x as f32 + 0.5) * scale) {
            let near = (centre - reach) as usize..self.width.min((centre + reach) as usize + 1);
            let weights =
                Vec::from_iter(near.clone().map(|x| (1.0 - (x as f32 + 0.5 - centre).abs() / reach).max(0.0)));
            let total: f32 = weights.iter().sum();
            pixels.extend(self.pixels.chunks(self.width).map(|line| {
                let terms = || line[near.clone()].iter().zip(&weights);
                [0, 1, 2].map(|channel| terms().map(|(pixel, weight)| pixel[channel] * weight).sum::<f32>() / total)
            }));
        }
        Self { width: self.pixels.len() / self.width, pixels }
    }
}

/// Takes the header's next number, after any spaces and comments.
fn number(rest: &mut &[u8]) -> Option<usize> {
    *rest = rest.trim_ascii_start();
    while rest.starts_with(b"#") {
        *rest = rest[rest.iter().position(|&byte| byte == b'\n')?..].trim_ascii_start();
    }
    let digits = rest.split_off(..rest.iter().take_while(|byte| byte.is_ascii_digit()).count())?;
    str::from_utf8(digits).ok()?.parse::<u16>().ok().filter(|&number| number > 0).map(usize::from)
}

#[cfg(test)]
mod tests {
    use super::Image;

    #[test]
    fn a_file_is_read_at_either_depth_and_refused_if_cut_anywhere() {
        for file in [&b"P6\n# red, blue\n2 1\n255\n\xff\0\0\0\0\xff"[..], b"P6 2 1 256 \x01\0\0\0\0\0\0\0\0\0\x01\0"] {
            let image = Image::from_ppm(file).unwrap();
            assert_eq!(image.resized(2), [[1.0, 0.0, 0.0], [0.0, 0.0, 1.0]].repeat(2));
            assert_eq!(image.resized(1), [[0.5, 0.0, 0.5]]);
            assert!((0..file.len()).all(|len| Image::from_ppm(&file[..len]).is_err()));
        }
        assert!(Image::from_ppm(b"P6 0 1 255 ").unwrap_err().to_string().contains("its width"));
    }
}
