//! A terminal's screen as a picture.

use std::collections::BTreeMap;
use std::fmt::Write;

use vt100::{Cell, Color, Screen};

const CELL: (u32, u32) = (9, 20);
const PADDING: u32 = 16;
const TITLE_BAR: u32 = 34;
const FONTS: &str = "'DejaVu Sans Mono', Menlo, Consolas, 'Liberation Mono', monospace";

pub struct Palette {
    background: &'static str,
    bar: &'static str,
    text: &'static str,
    /// Black, red, green, yellow, blue, magenta, cyan, white.
    colours: [&'static str; 8],
}

pub const DARK: Palette = Palette {
    background: "#14171f",
    bar: "#232834",
    text: "#d9dee9",
    colours: [
        "#14171f", "#ff7079", "#7fd68b", "#f0c674", "#7aa7ff", "#d499f0", "#62cfe0", "#d9dee9",
    ],
};

pub const LIGHT: Palette = Palette {
    background: "#fdfdfb",
    bar: "#e6e7e9",
    text: "#22262d",
    colours: [
        "#22262d", "#c9252f", "#1b7d38", "#986400", "#1f5fcf", "#8a3fc4", "#0f7586", "#fdfdfb",
    ],
};

/// A colour, whether it is faint, and whether it is bold.
type Ink = (&'static str, bool, bool);

pub fn render(screen: &Screen, palette: &Palette, title: &str) -> String {
    let (rows, columns) = (screen.size().0.get(), screen.size().1.get());
    let width = u32::from(columns) * CELL.0 + 2 * PADDING;
    let height = u32::from(rows) * CELL.1 + TITLE_BAR + PADDING + PADDING / 2;
    let (mut fills, mut strokes) = (BTreeMap::<Ink, String>::new(), BTreeMap::<Ink, String>::new());
    let mut texts = String::new();
    for row in 0..rows {
        let y = TITLE_BAR + PADDING / 2 + u32::from(row) * CELL.1;
        // One element for each word, since some viewers heed only the first of a list of places.
        let mut words = Vec::<(Ink, Vec<u32>, String)>::new();
        for column in 0..columns {
            let (cell, x) =
                (screen.cell(row, column).unwrap(), PADDING + u32::from(column) * CELL.0);
            let mut ink = ink(cell, palette);
            if cell.inverse() {
                *fills.entry((ink.0, false, false)).or_default() += &block(x, y, CELL.0, CELL.1);
                ink = (palette.background, false, ink.2);
            }
            // Lines and blocks are drawn, since glyphs would not meet in every font.
            match cell.contents().chars().next().unwrap_or(' ') {
                ' ' => {}
                '▎' => *fills.entry(ink).or_default() += &block(x, y, 3, CELL.1),
                bar @ '▁'..='█' => {
                    let tall = CELL.1 * (u32::from(bar) - u32::from('▁') + 1) / 8;
                    *fills.entry(ink).or_default() += &block(x, y + CELL.1 - tall, CELL.0, tall);
                }
                letter => match line(letter) {
                    Some(path) => {
                        write!(strokes.entry(ink).or_default(), "M{x} {y}{path}").unwrap()
                    }
                    None => {
                        let letter = escaped(&letter.to_string());
                        match words.last_mut() {
                            Some((its, places, text))
                                if *its == ink && places.last() == Some(&(x - CELL.0)) =>
                            {
                                places.push(x);
                                *text += &letter;
                            }
                            _ => words.push((ink, vec![x], letter)),
                        }
                    }
                },
            }
        }
        for (ink, places, text) in words {
            let (paint, y) = (paint("fill", ink), y + 15);
            let weight = if ink.2 { r#" font-weight="bold""# } else { "" };
            let places = places.iter().map(u32::to_string).collect::<Vec<_>>().join(" ");
            writeln!(texts, r#"<text x="{places}" y="{y}" {paint}{weight}>{text}</text>"#).unwrap();
        }
    }
    let paths = |paths: BTreeMap<Ink, String>, how: &str| -> String {
        paths
            .iter()
            .map(|(&ink, path)| format!("<path {} d=\"{path}\"/>\n", paint(how, ink)))
            .collect()
    };
    let (fills, strokes, title) = (paths(fills, "fill"), paths(strokes, "stroke"), escaped(title));
    let Palette { background, bar, text, .. } = palette;
    format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" height="{height}" font-family="{FONTS}" font-size="15">
<title>{title}</title>
<rect width="{width}" height="{height}" rx="10" fill="{bar}"/>
<rect x="1" y="{TITLE_BAR}" width="{}" height="{}" rx="9" fill="{background}"/>
<text x="50%" y="22" text-anchor="middle" font-size="13" fill="{text}" opacity=".6">{title}</text>
{fills}<g fill="none">
{strokes}</g>
{texts}</svg>
"#,
        width - 2,
        height - TITLE_BAR - 1,
    )
}

fn ink(cell: &Cell, palette: &Palette) -> Ink {
    let colour = match cell.fgcolor() {
        Color::Idx(index) => palette.colours[usize::from(index % 8)],
        Color::Default | Color::Rgb(..) => palette.text,
    };
    (colour, cell.dim(), cell.bold())
}

fn paint(how: &str, (colour, is_faint, _): Ink) -> String {
    let opacity = match (is_faint, how) {
        (false, _) => "",
        (true, "stroke") => r#" opacity=".3""#,
        (true, _) => r#" opacity=".58""#,
    };
    format!(r#"{how}="{colour}"{opacity}"#)
}

fn block(x: u32, y: u32, width: u32, height: u32) -> String {
    format!("M{x} {y}h{width}v{height}h-{width}z")
}

/// From the top left corner of its cell.
fn line(symbol: char) -> Option<&'static str> {
    Some(match symbol {
        '─' => "m0 10.5h9",
        '│' => "m4.5 0v20",
        '├' => "m4.5 0v20m0-9.5h4.5",
        '└' => "m4.5 0v10.5h4.5",
        '╭' => "m4.5 20v-5q0-4.5 4.5-4.5",
        '╮' => "m4.5 20v-5q0-4.5-4.5-4.5",
        '╰' => "m4.5 0v6q0 4.5 4.5 4.5",
        '╯' => "m4.5 0v6q0 4.5-4.5 4.5",
        _ => return None,
    })
}

fn escaped(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
