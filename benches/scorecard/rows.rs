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

/// In the order of their numbers, from 1.
const ROWS: [(&str, Target); 45] = [
    ("owner-handle", Gain(100.0)),
    ("owner-small", Gain(10.0)),
    ("owner-large", Gain(6.0)),
    ("candidates-flat", Gain(3000.0)),
    ("candidates-port", Gain(15.0)),
    ("candidates-store", Gain(3000.0)),
    ("candidates-crowded", Gain(3000.0)),
    ("update", Unset),
    ("owner-change", Unset),
    ("held-update", Cost(20.0)),
    ("load", Unset),
    ("index-bytes", Cost(1.0)),
    ("relist-stall", Gain(100.0)),
    ("relist-peak", Cost(1.1)),
    ("graph-bytes", Cost(1.0)),
    ("chain", Cost(5.0)),
    ("restart-plan", Cost(2.0)),
    ("min-replicas", Unset),
    ("move", Unset),
    ("claim", Gain(10.0)),
    ("select", Gain(300.0)),
    ("selectors-few", Gain(50.0)),
    ("selectors-many", Gain(50.0)),
    ("selectors-growth", Cost(3.0)),
    ("node-fit", Gain(20.0)),
    ("drain", Unset),
    ("slim-bytes", Cost(1.0)),
    ("slim-store", Gain(22.0)),
    ("slim-trimmed", Gain(9.0)),
    ("whole-bytes", Cost(1.0)),
    ("ready", Gain(5.0)),
    ("events", Gain(5.0)),
    ("labels-bytes", Unset),
    ("agent-bytes", Cost(1.0)),
    ("agent-parts", Gain(5.0)),
    ("agent-map", Cost(2.0)),
    ("agent-alone", Unset),
    ("agent-stall", Unset),
    ("slim-both-bytes", Unset),
    ("slim-both-ready", Unset),
    ("slim-both-events", Gain(1.0)),
    ("whole-ready", Gain(1.5)),
    ("whole-events", Gain(1.0)),
    ("packed-bytes", Cost(1.0)),
    ("agent-lent", Cost(1.5)),
];

/// The numbers of the rows with these names or numbers, or of all rows if there are none.
pub fn chosen(names: &[String]) -> Result<Vec<u8>, String> {
    let numbered = || (1_u8..).zip(ROWS.map(|(name, _)| name));
    if names.is_empty() {
        return Ok(numbered().map(|(number, _)| number).collect());
    }
    let find = |wanted: &String| {
        let row = numbered().find(|(number, name)| name == wanted || number.to_string() == *wanted);
        let known = || ROWS.map(|(name, _)| name).join(", ");
        row.map(|(number, _)| number)
            .ok_or_else(|| format!("no row {wanted:?}; there are {}", known()))
    };
    names.iter().map(find).collect()
}

pub struct Row {
    pub number: u8,
    measure: &'static str,
    baseline: &'static str,
    figures: [f64; 2],
    unit: fn(f64) -> String,
}

impl Row {
    pub fn new(
        number: u8,
        measure: &'static str,
        baseline: &'static str,
        figures: [f64; 2],
        unit: fn(f64) -> String,
    ) -> Self {
        Self { number, measure, baseline, figures, unit }
    }

    pub fn print(&self) {
        let Self { number, measure, figures: [ours, theirs], unit, .. } = self;
        let ((name, target), gain) = (ROWS[usize::from(*number) - 1], theirs / ours);
        let verdict = |is_met| if is_met { "met" } else { "MISSED" };
        let (ratio, bound, verdict) = match target {
            Gain(least) => (gain, format!("≥ {least}×"), verdict(gain >= least)),
            Cost(most) => (1.0 / gain, format!("≤ {most}×"), verdict(1.0 / gain <= most)),
            Unset => (gain, String::new(), ""),
        };
        let (ours, theirs) = (unit(*ours), format!("{} {}", self.baseline, unit(*theirs)));
        println!(
            "{number:>2} {name:<18} {measure:<38} {ours:>10} {theirs:>25} {ratio:>10.2}× {bound:>8}  {verdict}"
        );
    }
}

pub fn bytes(count: f64) -> String {
    if count < 1e6 { format!("{count:.0} B") } else { format!("{:.0} MB", count / 1e6) }
}
