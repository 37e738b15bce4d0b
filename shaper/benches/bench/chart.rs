//! The charts in `docs/performance.md`.

use plotters::prelude::*;

use crate::cost::WORKLOADS;
use crate::queues::{CASES, LIMITERS, PINGS};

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

/// Draws the pings in what one machine printed, which comes on standard input.
pub fn draw_latency() {
    let printed = std::io::read_to_string(std::io::stdin()).unwrap();
    plot_pings(&std::env::var("SHAPER_LATENCY_CHART").unwrap(), &printed).unwrap();
}

fn plot_pings(path: &str, printed: &str) -> anyhow::Result<()> {
    const COLOURS: [RGBColor; LIMITERS.len()] = [
        RGBColor(0, 114, 178),
        RGBColor(213, 94, 0),
        RGBColor(0, 158, 115),
        RGBColor(130, 130, 130),
    ];
    let area = SVGBackend::new(path, (960, 340)).into_drawing_area();
    area.fill(&WHITE)?;
    for (panel, case) in area.split_evenly((1, CASES.len())).iter().zip(CASES) {
        let mut chart = ChartBuilder::on(panel)
            .caption(case, ("sans-serif", 19))
            .margin(10)
            .x_label_area_size(44)
            .y_label_area_size(54)
            .build_cartesian_2d((0.05..300.0).log_scale(), 0.0..100.0)?;
        chart
            .configure_mesh()
            .max_light_lines(0)
            .bold_line_style(BLACK.mix(0.1))
            .label_style(("sans-serif", 15))
            .x_desc("round trip, ms")
            .y_desc("% of pings")
            .x_label_formatter(&|ms| format!("{ms}"))
            .y_label_formatter(&|percent| format!("{percent:.0}"))
            .draw()?;
        for (limiter, colour) in LIMITERS.into_iter().zip(COLOURS) {
            let start = format!("{PINGS}{case};{limiter};");
            let line = printed.lines().find_map(|line| line.strip_prefix(&start));
            let pings: Vec<f64> = serde_json::from_str(line.unwrap_or_default())?;
            // Every other percentile is as smooth as the eye can tell.
            let points = (0..=100).step_by(2).map(|percent| {
                (pings[(pings.len() - 1) * percent / 100].clamp(0.05, 300.0), percent as f64)
            });
            chart
                .draw_series(LineSeries::new(points, colour.stroke_width(2)))?
                .label(limiter)
                .legend(move |(x, y)| {
                    Rectangle::new([(x, y - 4), (x + 12, y + 4)], colour.filled())
                });
        }
        if case == CASES[0] {
            chart
                .configure_series_labels()
                .position(SeriesLabelPosition::LowerRight)
                .label_font(("sans-serif", 15))
                .background_style(WHITE.mix(0.85))
                .draw()?;
        }
    }
    Ok(area.present()?)
}
