//! The read cases as bars, each case on a scale of its own.

use crate::{report::Report, timing::float};

const PANELS: [(&str, &str); 3] = [
    ("local_hit", "Local hit"),
    ("shared_hit", "Shared hit, one task"),
    ("shared_hit_64", "Shared hit, 64 tasks"),
];
const ROW: f64 = 22.0;
const LONGEST_BAR: f64 = 400.0;

pub fn draw(report: &Report) -> String {
    let mut rows = Vec::new();
    for (case, title) in PANELS {
        let mut times: Vec<_> = report.times.iter().filter(|time| time.case == case).collect();
        times.sort_by(|a, b| a.nanos.total_cmp(&b.nanos));
        let Some(slowest) = times.last() else { continue };
        rows.push(format!(
            r#"<text x="12" font-weight="bold">{title}: time per read, shorter is better</text>"#
        ));
        for time in &times {
            let (name, width) = (time.contender, LONGEST_BAR * time.nanos / slowest.nanos);
            let colour = if name == "cocache" { "#1f6feb" } else { "#afb8c1" };
            let label = if time.nanos < 2000.0 {
                format!("{:.0} ns", time.nanos)
            } else {
                format!("{:.1} \u{b5}s", time.nanos / 1000.0)
            };
            rows.push(format!(
                r#"<text x="142" text-anchor="end">{name}</text><rect x="150" y="-13" width="{width:.0}" height="16" fill="{colour}"/><text x="{:.0}">{label}</text>"#,
                156.0 + width
            ));
        }
        rows.push(String::new());
    }
    let place = |(row, shapes)| {
        format!(r#"<g transform="translate(0 {})">{shapes}</g>"#, ROW * float(row + 1))
    };
    format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="640" height="{}" font-family="sans-serif" font-size="13">
<rect width="100%" height="100%" fill="#fff"/>
{}
</svg>
"##,
        ROW * float(rows.len()),
        rows.iter().enumerate().map(place).collect::<Vec<_>>().join("\n")
    )
}
