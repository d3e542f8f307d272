//! Each row's name and target, and how it is printed.

#[derive(Clone, Copy)]
enum Target {
    /// The baseline's figure over ours is at least this.
    Gain(f64),
    /// Our figure over the baseline's is at most this.
    Cost(f64),
    /// The gain is printed for information.
    Unset,
}

use Target::{Cost, Gain, Unset};

/// In the order in which they are printed.
const ROWS: &[(&str, Target)] = &[
    // How fast are an owner's pods and orphans found?
    ("candidates-flat", Gain(3000.0)),
    ("candidates-store", Gain(3000.0)),
    ("candidates-port", Unset),
    ("candidates-floor", Unset),
    ("candidates-crowded", Gain(3000.0)),
    ("claim", Gain(10.0)),
    ("owner-handle", Gain(100.0)),
    ("owner-small", Unset),
    ("owner-small-floor", Unset),
    ("owner-large", Unset),
    ("owner-large-floor", Unset),
    // And other things?
    ("select", Gain(300.0)),
    ("selectors-few", Gain(50.0)),
    ("selectors-many", Gain(50.0)),
    ("chain", Cost(5.0)),
    ("restart-plan", Cost(2.0)),
    ("node-fit", Unset),
    ("drain", Unset),
    // What do writes cost?
    ("update", Gain(1.0)),
    ("owner-change", Gain(1.0)),
    ("move", Unset),
    ("held-update", Cost(20.0)),
    ("load", Gain(1.0)),
    ("subscribed", Cost(1.5)),
    ("fan-out", Gain(2.0)),
    ("relist-stall", Gain(100.0)),
    ("slim-both-ready", Unset),
    ("slim-both-events", Gain(1.0)),
    ("whole-ready", Gain(1.5)),
    ("whole-events", Gain(1.0)),
    // How much memory does it take?
    ("index-bytes", Cost(1.0)),
    ("labels-bytes", Unset),
    ("graph-bytes", Cost(1.0)),
    ("relist-peak", Cost(1.1)),
    ("slim-bytes", Cost(1.0)),
    ("slim-both-bytes", Unset),
    ("packed-bytes", Cost(1.0)),
    ("whole-bytes", Cost(1.0)),
    ("whole-store", Unset),
    // What does an agent pay?
    ("agent-bytes", Cost(1.0)),
    ("agent-alone", Unset),
    ("agent-parts", Gain(5.0)),
    ("agent-map", Unset),
    ("agent-lent", Unset),
];

/// The rows with these names, or all rows if there are none.
pub fn chosen(names: &[String]) -> Result<Vec<&'static str>, String> {
    let all = Vec::from_iter(ROWS.iter().map(|(name, _)| *name));
    match names.iter().find(|name| !all.contains(&name.as_str())) {
        Some(unknown) => Err(format!("no row {unknown:?}; there are {}", all.join(", "))),
        None => Ok(all
            .into_iter()
            .filter(|row| names.is_empty() || names.iter().any(|it| it == row))
            .collect()),
    }
}

pub struct Row {
    pub name: &'static str,
    measure: &'static str,
    baseline: &'static str,
    figures: [f64; 2],
    unit: fn(f64) -> String,
}

impl Row {
    pub fn new(
        name: &'static str,
        measure: &'static str,
        baseline: &'static str,
        figures: [f64; 2],
        unit: fn(f64) -> String,
    ) -> Self {
        Self { name, measure, baseline, figures, unit }
    }

    pub fn print(&self) {
        let Self { name, measure, figures: [ours, theirs], unit, .. } = self;
        let (_, target) = ROWS.iter().find(|(row, _)| row == name).unwrap();
        let gain = theirs / ours;
        let verdict = |is_met| if is_met { "met" } else { "MISSED" };
        let (ratio, bound, verdict) = match *target {
            Gain(least) => (gain, format!("≥ {least}×"), verdict(gain >= least)),
            Cost(most) => (1.0 / gain, format!("≤ {most}×"), verdict(1.0 / gain <= most)),
            Unset => (gain, String::new(), ""),
        };
        let (ours, theirs) = (unit(*ours), format!("{} {}", self.baseline, unit(*theirs)));
        println!(
            "{name:<18} {measure:<40} {ours:>10} {theirs:>25} {ratio:>10.2}× {bound:>8}  {verdict}"
        );
    }
}

pub fn bytes(count: f64) -> String {
    if count < 1e6 { format!("{count:.0} B") } else { format!("{:.0} MB", count / 1e6) }
}
