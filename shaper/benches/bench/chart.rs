//! The chart in `docs/performance.md`.

use plotters::prelude::*;

use crate::cost::WORKLOADS;

/// `costs` has shaper's and the textbook's for each workload.
pub fn draw(path: &str, costs: &[[f64; 2]]) -> anyhow::Result<()> {
    let area = SVGBackend::new(path, (820, 380)).into_drawing_area();
    area.fill(&WHITE)?;
    let longest = costs.as_flattened().iter().copied().fold(0.0, f64::max);
    let mut chart = ChartBuilder::on(&area)
        .margin(14)
        .x_label_area_size(44)
        .y_label_area_size(140)
        .build_cartesian_2d(0.0..longest * 1.1, -0.5..costs.len() as f64 - 0.5)?;
    let row = |place: usize| (costs.len() - 1 - place) as f64;
    chart
        .configure_mesh()
        .disable_mesh()
        .label_style(("sans-serif", 17))
        .x_desc("nanoseconds a frame above a bare drop")
        .x_label_formatter(&|cost| format!("{cost:.0}"))
        .y_labels(costs.len())
        .y_label_formatter(&|row| WORKLOADS[costs.len() - 1 - row.round() as usize].0.into())
        .draw()?;
    for (program, name, colour, offset) in [
        (1, "textbook LRU limiter, one bucket", RGBColor(213, 94, 0), 0.02),
        (0, "shaper, guarded policy", RGBColor(0, 114, 178), -0.38),
    ] {
        let bars =
            || costs.iter().enumerate().map(|(place, cost)| (cost[program], row(place) + offset));
        let drawn = chart.draw_series(bars().map(|(cost, low)| {
            Rectangle::new([(0.0, low), (cost, low + 0.36)], colour.filled())
        }))?;
        drawn
            .label(name)
            .legend(move |(x, y)| Rectangle::new([(x, y - 5), (x + 16, y + 5)], colour.filled()));
        chart.draw_series(bars().map(|(cost, low)| {
            Text::new(format!("{cost:.0}"), (cost + longest * 0.01, low + 0.28), ("sans-serif", 16))
        }))?;
    }
    chart
        .configure_series_labels()
        .position(SeriesLabelPosition::UpperRight)
        .label_font(("sans-serif", 17))
        .draw()?;
    Ok(area.present()?)
}
