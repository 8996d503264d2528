//! The losses of a run, and their picture as SVG.

use serde::{Deserialize, Serialize};

const SIZE: (f64, f64) = (720.0, 420.0);
const LEFT: f64 = 60.0;
const RIGHT: f64 = SIZE.0 - 30.0;
const TOP: f64 = 40.0;
const BOTTOM: f64 = SIZE.1 - 50.0;

#[derive(Default, Serialize, Deserialize)]
pub struct History {
    /// One for each step, from step 1.
    pub losses: Vec<f64>,
    /// Pairs of a step and the loss after it.
    pub validation_losses: Vec<(u64, f64)>,
    /// A run of the first release had no generator in its checkpoints, and goes on as it began.
    #[serde(default)]
    pub seeds_each_step: bool,
}

impl History {
    pub fn to_svg(&self) -> String {
        let training: Vec<_> = (1..).zip(self.losses.iter().copied()).collect();
        let highest =
            training.iter().chain(&self.validation_losses).fold(1.0, |most, &(_, loss)| loss.max(most));
        let (steps, losses) = (ticks(self.losses.len().max(5) as f64), ticks(highest));
        let x = |step: f64| LEFT + step / steps[steps.len() - 1] * (RIGHT - LEFT);
        let y = |loss: f64| BOTTOM - loss / losses[losses.len() - 1] * (BOTTOM - TOP);
        let label = |x: f64, y: f64, anchor: &str, color: &str, text: &str| {
            format!("<text x='{x:.1}' y='{y:.1}' text-anchor='{anchor}' fill='{color}'>{text}</text>")
        };

        let mut parts = vec![
            format!("<svg xmlns='http://www.w3.org/2000/svg' width='{}' height='{}'", SIZE.0, SIZE.1),
            "font-family='sans-serif' font-size='13'><rect width='100%' height='100%' fill='white'/>".into(),
            label(LEFT, TOP - 16.0, "start", "#444", "loss (nats a token)"),
            label((LEFT + RIGHT) / 2.0, BOTTOM + 40.0, "middle", "#444", "step"),
        ];
        for &loss in &losses {
            parts.push(format!("<path d='M{LEFT} {:.1}H{RIGHT}' stroke='#ddd'/>", y(loss)));
            parts.push(label(LEFT - 8.0, y(loss) + 4.0, "end", "#444", &(loss as f32).to_string()));
        }
        parts.extend(
            steps.iter().map(|&step| label(x(step), BOTTOM + 20.0, "middle", "#444", &step.to_string())),
        );
        let lines = [("validation", "#d95f02", &self.validation_losses), ("training", "#1f6fb5", &training)];
        for (index, (name, color, line)) in lines.into_iter().filter(|line| !line.2.is_empty()).enumerate() {
            let points: Vec<_> =
                line.iter().map(|&(step, loss)| format!("{:.1},{:.1}", x(step as f64), y(loss))).collect();
            // The first point comes twice, so that a line of one point shows as a dot.
            parts.push(format!(
                "<polyline points='{} {}' fill='none' stroke='{color}' stroke-width='2' stroke-linecap='round'/>",
                points[0],
                points.join(" ")
            ));
            parts.push(label(RIGHT - 90.0 * index as f64, TOP - 16.0, "end", color, name));
        }
        parts.join("\n") + "\n</svg>\n"
    }
}

/// Round numbers, evenly spaced from 0 to at least `highest`.
fn ticks(highest: f64) -> Vec<f64> {
    let unit = 10_f64.powf((highest / 8.0).log10().floor());
    let gap = [1.0, 2.0, 5.0].map(|times| times * unit).into_iter().find(|gap| gap * 8.0 >= highest);
    let gap = gap.unwrap_or(10.0 * unit);
    (0..=(highest / gap).ceil() as u32).map(|index| f64::from(index) * gap).collect()
}
