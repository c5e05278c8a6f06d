//! The teams' mean waits as a bar chart, with a panel for each load.

use super::Means;

const PANEL_WIDTH: f64 = 400.0;
const PLOT_HEIGHT: f64 = 200.0;
const TOP: f64 = 60.0;
const LEFT: f64 = 50.0;
const SERIES: [(&str, &str); 3] =
    [("FIFO", "#9aa3ad"), ("Private clusters", "#d9822b"), ("Teams with borrowing", "#1f6fb2")];

fn label(x: f64, y: f64, anchor: &str, text: impl std::fmt::Display) -> String {
    format!("<text x=\"{x:.1}\" y=\"{y:.1}\" text-anchor=\"{anchor}\">{text}</text>\n")
}

fn rectangle([x, y, width, height]: [f64; 4], colour: &str) -> String {
    format!("<rect x=\"{x:.1}\" y=\"{y:.1}\" width=\"{width:.1}\" height=\"{height:.1}\" fill=\"{colour}\"/>\n")
}

fn panel(left: f64, load: u64, teams: &[Means]) -> String {
    let values = |means: &Means| [means.fifo, means.private, means.borrowing];
    let highest = teams.iter().flat_map(values).fold(1.0, f64::max);
    let step = [0.2, 0.5, 1.0, 2.0]
        .map(|factor| factor * 10_f64.powf(highest.log10().floor()))
        .into_iter()
        .find(|step| highest / step <= 6.0)
        .unwrap_or(highest);
    let (lines, width, bottom) = ((highest / step).ceil(), PANEL_WIDTH - LEFT, TOP + PLOT_HEIGHT);
    let height_of = |minutes: f64| minutes / (lines * step) * PLOT_HEIGHT;
    let mut svg = label(left + width / 2.0, TOP - 12.0, "middle", format_args!("Mean wait in minutes at {load}% load"));
    for minutes in (0..=lines as u32).map(|line| f64::from(line) * step) {
        svg += &rectangle([left, bottom - height_of(minutes), width, 0.5], "#cccccc");
        svg += &label(left - 6.0, bottom - height_of(minutes) + 4.0, "end", minutes);
    }
    let bar = width / (4.0 * teams.len() as f64);
    for (position, means) in teams.iter().enumerate() {
        let start = left + bar * (4.0 * position as f64 + 0.5);
        for (offset, (minutes, (_, colour))) in values(means).into_iter().zip(SERIES).enumerate() {
            svg +=
                &rectangle([start + bar * offset as f64, bottom - height_of(minutes), bar, height_of(minutes)], colour);
        }
        svg += &label(start + 1.5 * bar, bottom + 16.0, "middle", position + 1);
    }
    svg + &label(left + width / 2.0, bottom + 34.0, "middle", "Team")
}

pub(super) fn svg(panels: &[(u64, Vec<Means>)]) -> String {
    let (width, height) = (PANEL_WIDTH * panels.len() as f64 + 10.0, TOP + PLOT_HEIGHT + 45.0);
    let mut svg = format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"0 0 {width} {height}\" font-family=\"sans-serif\" font-size=\"12\">\n"
    );
    svg += &rectangle([0.0, 0.0, width, height], "white");
    for (position, (name, colour)) in SERIES.into_iter().enumerate() {
        let x = LEFT + 140.0 * position as f64;
        svg += &(rectangle([x, 10.0, 10.0, 10.0], colour) + &label(x + 15.0, 19.0, "start", name));
    }
    for (position, (load, teams)) in panels.iter().enumerate() {
        svg += &panel(LEFT + PANEL_WIDTH * position as f64, *load, teams);
    }
    svg + "</svg>\n"
}
