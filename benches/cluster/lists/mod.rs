//! What lists and events cost, for us and for kube. Each sample is a process of its own.

mod client;
mod floor;
mod kinds;
pub mod pods;

use std::{collections::BTreeMap, env, process::Stdio};

use comfy_table::{Table, presets::ASCII_MARKDOWN};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines},
    process::{Child, ChildStdout, Command},
};

use self::client::{Cost, JOB, Job, Measure, Side};
pub use self::{client::run_as_client, kinds::Kind};
use crate::cluster::Cluster;

#[derive(Default)]
struct Samples(BTreeMap<(Measure, Side), Vec<Cost>>);

impl Samples {
    fn add(&mut self, measure: Measure, side: Side, cost: Cost) {
        self.0.entry((measure, side)).or_default().push(cost);
    }

    fn median(&self, measure: Measure, side: Side, figure: fn(&Cost) -> f64) -> f64 {
        let mut figures: Vec<_> = self.0[&(measure, side)].iter().map(figure).collect();
        figures.sort_by(f64::total_cmp);
        figures[figures.len() / 2]
    }
}

pub async fn compare(kind: Kind, size: usize, rounds: usize) {
    let cluster = Cluster::new("lists").await;
    let objects = kind.load(&cluster, size).await;
    let job = |measure, side| Job { measure, kind, side, objects: size, last_changed: None };

    let mut samples = Samples::default();
    let mut sides = vec![Side::Whole, Side::WholeStore, Side::Packed];
    let mut turns = Vec::new();
    if kind == Kind::Pods {
        sides.extend([Side::Slim, Side::SlimStore, Side::Own]);
        turns.extend(
            [Side::Floor, Side::Graph, Side::MetadataStore].map(|side| (Measure::FirstList, side)),
        );
        turns
            .extend([Side::Slim, Side::SlimStore, Side::Floor].map(|side| (Measure::Relist, side)));
    }
    turns.extend(sides.iter().map(|&side| (Measure::FirstList, side)));
    for _ in 0..rounds {
        fastrand::shuffle(&mut turns);
        for &(measure, side) in &turns {
            kind.touch(&cluster, &objects[size - 1]).await;
            samples.add(measure, side, Sample::start(job(measure, side)).cost().await);
        }
    }

    // All list first and hold their watch back, so that one backlog serves every sample.
    let (changed, mut waiting) = (&objects[..size * 2 / 5], Vec::new());
    for _ in 0..rounds {
        for &side in &sides {
            let last_changed = changed.last().cloned();
            let mut sample = Sample::start(Job { last_changed, ..job(Measure::Backlog, side) });
            sample.line().await;
            waiting.push((side, sample));
        }
    }
    kind.change(&cluster, changed).await;
    for (side, mut sample) in waiting {
        sample.process.stdin.take().unwrap().write_all(b"\n").await.unwrap();
        samples.add(Measure::Backlog, side, sample.cost().await);
    }

    print_figures(&samples, kind, size, changed.len());
    if kind == Kind::Pods {
        print_targets(&samples);
    }
}

struct Sample {
    process: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Sample {
    fn start(job: Job) -> Self {
        let mut command = Command::new(env::current_exe().unwrap());
        command.env(JOB, serde_json::to_string(&job).unwrap()).kill_on_drop(true);
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        Self { lines: BufReader::new(process.stdout.take().unwrap()).lines(), process }
    }

    async fn line(&mut self) -> String {
        self.lines.next_line().await.unwrap().expect("the sample has failed")
    }

    async fn cost(mut self) -> Cost {
        let cost = serde_json::from_str(&self.line().await).unwrap();
        assert!(self.process.wait().await.unwrap().success());
        cost
    }
}

fn print_figures(samples: &Samples, kind: Kind, objects: usize, events: usize) {
    let mut table = Table::new();
    let header = ["Measure", "Side", "Wall ms", "Client µs", "Server µs", "Peak MB", "Steady MB"];
    table.load_preset(ASCII_MARKDOWN).set_header(header);
    for &(measure, side) in samples.0.keys() {
        let each = 1e6 / if measure == Measure::Backlog { events } else { objects } as f64;
        let median = |figure| samples.median(measure, side, figure);
        table.add_row([
            format!("{measure:?}"),
            side.name().to_owned(),
            format!("{:.0}", median(|it| it.wall) * 1e3),
            format!("{:.1}", median(|it| it.client_cpu) * each),
            format!("{:.0}", median(|it| it.server_cpu) * each),
            format!("{:.1}", median(|it| it.peak_bytes) / 1e6),
            format!("{:.1}", median(|it| it.steady_bytes) / 1e6),
        ]);
    }
    println!("{kind:?}: {objects} objects and {events} events; CPU is for each one\n{table}\n");
}

fn print_targets(samples: &Samples) {
    use Measure::{Backlog, FirstList, Relist};
    use Side::{Floor, Graph, MetadataStore, Own, Packed, Slim, SlimStore, Whole, WholeStore};

    let ratio = |measure, one, other, figure| {
        samples.median(measure, one, figure) / samples.median(measure, other, figure)
    };
    let cpu = |measure, one, other| ratio(measure, one, other, |it| it.client_cpu);
    let gains = [
        ("Time until ready", ratio(FirstList, SlimStore, Slim, |it| it.wall), 2.5),
        ("Client CPU until ready", cpu(FirstList, SlimStore, Slim), 2.2),
        ("Server CPU until ready", ratio(FirstList, SlimStore, Slim, |it| it.server_cpu), 2.0),
        ("Client CPU for an event in a backlog", cpu(Backlog, SlimStore, Slim), 2.2),
        ("Client CPU for the owner graph", cpu(FirstList, MetadataStore, Graph), 5.0),
        ("Client CPU until ready, whole pods", cpu(FirstList, WholeStore, Whole), 4.0),
        ("Client CPU until ready, packed pods", cpu(FirstList, WholeStore, Packed), 8.0),
        ("Client CPU until ready, a user's struct", cpu(FirstList, WholeStore, Own), 8.0),
        ("Client CPU for an event, whole pods", cpu(Backlog, WholeStore, Whole), 1.0),
    ];
    let peak = samples.median(FirstList, Slim, |it| it.peak_bytes / it.steady_bytes);
    let costs = [
        ("Client CPU until ready, against the floor", cpu(FirstList, Slim, Floor), 1.6),
        ("Client CPU for a relist, against the floor", cpu(Relist, Slim, Floor), 1.25),
        ("Peak memory, against the steady state", peak, 1.15),
    ];
    let verdict = |is_met| if is_met { "met" } else { "MISSED" };
    for (name, gain, target) in gains {
        println!("{name}: {gain:.2}× less than kube; {target}× is {}", verdict(gain >= target));
    }
    for (name, cost, limit) in costs {
        println!("{name}: {cost:.2}×; at most {limit}× is {}", verdict(cost <= limit));
    }
}
