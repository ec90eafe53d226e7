//! Chooses the rows, has each measured on a throwaway host, and prints the table.

mod capacity;
mod http;
mod meter;
mod reading;
mod rows;
mod sandbox;
mod sealed;
mod supervising;
mod supervisors;
#[path = "../../../tests/tui/terminal.rs"]
#[allow(dead_code, reason = "the tests use the rest")]
mod terminal;
mod watching;

use std::path::PathBuf;

use clap::Parser;
use clap::builder::PossibleValuesParser;

use self::rows::{Figures, Method, ROWS, Row, Target};
use self::sealed::{Side, Trial};

/// Measure opsctl and its peers side by side. It needs root
#[derive(Parser)]
#[command(name = "peers", bin_name = "cargo bench --bench peers --")]
struct Args {
    /// The rows to measure [default: all]
    #[arg(value_name = "ROW", value_parser = PossibleValuesParser::new(ROWS.map(|row| row.name)))]
    rows: Vec<String>,

    /// Multiply each row's number of tasks or processes by this
    #[arg(long, value_name = "FACTOR", default_value_t = 1.0)]
    scale: f64,

    /// The build to measure
    #[arg(long, value_name = "FILE", default_value = env!("CARGO_BIN_EXE_opsctl"))]
    program: PathBuf,

    /// Cargo passes this; `cargo test --benches` does not.
    #[arg(long, hide = true)]
    bench: bool,
}

pub fn main() {
    if let Some(trial) = Trial::of_this_process() {
        trial.perform();
    }
    let args = Args::parse();
    if !args.bench {
        return;
    }
    if !rustix::process::geteuid().is_root() {
        eprintln!("error: each row runs in namespaces and cgroups of its own, which needs root");
        std::process::exit(1);
    }
    print(["row", "size", "opsctl", "peer", "", "ratio", "target", "met"].map(str::to_owned));
    let mut has_failed = false;
    for row in ROWS.iter().filter(|row| args.wants(row)) {
        for &usual in row.sizes {
            let size = ((usual as f64 * args.scale) as usize).max(1);
            if matches!(row.method, Method::AsDriver(_)) && row.peer.program().is_none() {
                println!("{:14}{size:>6}  not measured: it needs Nomad", row.name);
            } else if let Err(reason) = capacity::check(row, size, Side::Ours) {
                println!("{:14}{size:>6}  not measured: {reason}", row.name);
            } else if let Some(figures) = args.measure(row, size) {
                print(cells(row, size, figures));
            } else {
                println!("{:14}{size:>6}  failed", row.name);
                has_failed = true;
            }
        }
    }
    std::process::exit(has_failed.into());
}

impl Args {
    fn wants(&self, row: &Row) -> bool {
        self.rows.is_empty() || self.rows.iter().any(|name| name == row.name)
    }

    fn measure(&self, row: &Row, size: usize) -> Option<Figures> {
        let program = std::path::absolute(&self.program).unwrap();
        let trial = |side| Trial::run(row, size, side, &program);
        let mut sides = vec![Side::Ours];
        if !matches!(row.method, Method::Together(_)) && row.peer.program().is_some() {
            match capacity::check(row, size, Side::Peer) {
                Ok(()) => sides.push(Side::Peer),
                Err(reason) => {
                    println!("{:14}{size:>6}  its peer is not measured: {reason}", row.name)
                }
            }
        }
        let (mut ours, mut peers) = (Vec::new(), Vec::new());
        for &side in sides.iter().cycle().take(sides.len() * row.trials) {
            let figures = trial(side)?;
            ours.extend(figures.ours);
            peers.extend(figures.peer);
        }
        Some(Figures { ours: meter::median(ours), peer: meter::median(peers) })
    }
}

fn cells(row: &Row, size: usize, Figures { ours, peer }: Figures) -> [String; 8] {
    let figure = |value: f64| format!("{} {}", rounded(value), row.unit);
    let ratio = ours.zip(peer.filter(|&peer| peer > 0.0)).map(|(ours, peer)| ours / peer);
    let (target, met) = match row.target {
        Target::Ratio(most) => (format!("ratio <= {most:.2}"), ratio.map(|ratio| ratio <= most)),
        Target::Under(limit) => (format!("< {limit} {}", row.unit), ours.map(|ours| ours < limit)),
    };
    let has_peer = !row.is_about_watch();
    [
        row.name.to_owned(),
        size.to_string(),
        ours.map_or("-".to_owned(), figure),
        if has_peer { row.peer.name() } else { "-" }.to_owned(),
        peer.map_or(if has_peer { "absent" } else { "-" }.to_owned(), figure),
        ratio.map_or("-".to_owned(), |ratio| format!("{ratio:.3}")),
        target,
        met.map_or("-", |met| if met { "yes" } else { "NO" }).to_owned(),
    ]
}

fn print([row, size, ours, name, peer, ratio, target, met]: [String; 8]) {
    println!("{row:14}{size:>6}{ours:>14}  {name:12}{peer:>12}{ratio:>9}  {target:15}{met}");
}

/// Formats a figure with three significant digits.
fn rounded(value: f64) -> String {
    let decimals = [100.0, 10.0, 1.0].iter().take_while(|&&bound| value < bound).count();
    format!("{value:.decimals$}")
}
