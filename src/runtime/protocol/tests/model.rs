//! A model test of the `Protocol` state machine, under random faults, against a server that keeps
//! every state that it has had.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use fastrand::Rng;
use kube_core::params::{ListParams, WatchParams};
use kube_runtime::watcher::Config;

use super::{cut, status};
use crate::runtime::protocol::{
    messages::{EventKind, Frame, PageMeta},
    *,
};

/// An object's name, and the version that last changed it.
type Object = (u8, usize);
type State = BTreeMap<u8, usize>;

struct Server {
    /// The server's contents at each version.
    states: Vec<State>,
    /// A watch or a continue token from before this version has expired.
    oldest: usize,
    /// The version whose event is always malformed.
    poisoned: usize,
    streams_lists: bool,
    random: Rng,
}

/// The inputs that the server has yet to send and, for a watch, the version that they reach.
struct Reply {
    inputs: VecDeque<Input<Object>>,
    watching: Option<usize>,
}

impl Server {
    fn latest(&self) -> usize {
        self.states.len() - 1
    }

    fn write(&mut self) {
        let mut state = self.states[self.latest()].clone();
        let name = self.random.u8(..8);
        if self.random.bool() || state.remove(&name).is_none() {
            state.insert(name, self.states.len());
        }
        self.states.push(state);
    }

    /// Picks any version that the request allows, as a lagging replica of the server might.
    fn version_for(&mut self, oldest: &str) -> usize {
        let oldest = oldest.parse().map_or(self.latest(), |oldest: usize| oldest.max(1));
        self.random.usize(oldest..=self.latest())
    }

    fn list(&mut self, params: &ListParams) -> Reply {
        let (version, skipped) = match &params.continue_token {
            Some(token) => serde_json::from_str(token).unwrap(),
            None => (self.version_for(params.resource_version.as_deref().unwrap_or("")), 0),
        };
        if skipped > 0 && version < self.oldest {
            return Reply::of([Input::Failed(Fault::Refused(status(410)))]);
        }
        let (state, limit) = (&self.states[version], params.limit.unwrap_or(100) as usize);
        let next =
            (skipped + limit < state.len()).then(|| format!("[{version},{}]", skipped + limit));
        let mut reply = Reply::of([Input::Accepted]);
        let items = state.clone().into_iter().skip(skipped).take(limit);
        reply.inputs.extend(items.map(|item| Input::Frame(Frame::Item(item))));
        let place = if self.random.bool() { 1 } else { reply.inputs.len() };
        let meta = PageMeta { version: Some(version.to_string()), next };
        reply.inputs.insert(place, Input::Frame(Frame::Page(meta)));
        reply.inputs.push_back(Input::Ended);
        reply
    }

    fn watch(&mut self, params: &WatchParams, from: &str) -> Reply {
        let mut reply = Reply::of([Input::Accepted]);
        if !params.send_initial_events {
            let from = from.parse().unwrap();
            if from < self.oldest {
                reply.inputs.push_back(Input::Failed(Fault::Reported(status(410))));
            }
            reply.watching = Some(from);
        } else if self.streams_lists {
            let version = self.version_for(from);
            for object in self.states[version].clone() {
                reply.inputs.push_back(event(EventKind::Added, object, object.1));
            }
            let end = Frame::Bookmark { version: Some(version.to_string()), ends_list: true };
            reply.inputs.push_back(Input::Frame(end));
            reply.watching = Some(version);
        } else {
            reply.inputs.push_back(Input::Failed(Fault::Reported(status(500))));
        }
        reply
    }

    fn next(&mut self, reply: &mut Reply) -> Option<Input<Object>> {
        if let Some(input) = reply.inputs.pop_front() {
            return Some(input);
        }
        let version = reply.watching.as_mut().filter(|version| **version < self.latest())?;
        *version += 1;
        if *version == self.poisoned {
            return Some(Input::Failed(Fault::TooLarge));
        }
        let (before, after) = (&self.states[*version - 1], &self.states[*version]);
        let name = (0..8).find(|name| before.get(name) != after.get(name))?;
        let kind = match (before.get(&name), after.get(&name)) {
            (None, _) => EventKind::Added,
            (_, None) => EventKind::Deleted,
            _ => EventKind::Modified,
        };
        Some(event(kind, (name, *version), *version))
    }
}

impl Reply {
    fn of<const N: usize>(inputs: [Input<Object>; N]) -> Self {
        Self { inputs: inputs.into(), watching: None }
    }
}

fn event(kind: EventKind, object: Object, version: usize) -> Input<Object> {
    Input::Frame(Frame::Event { kind, object, version: Some(version.to_string()) })
}

struct Client {
    protocol: Protocol<Object>,
    now: Duration,
    reply: Reply,
    contents: State,
    staged: State,
    reached: usize,
    is_failing: bool,
}

impl Client {
    /// Takes the next input. If there is none, the clock advances to the deadline.
    fn step(&mut self, server: &mut Server) {
        let input = server.next(&mut self.reply).unwrap_or_else(|| {
            self.now = self.now.max(self.protocol.deadline());
            Input::Deadline
        });
        self.protocol.step(input, self.now);
        assert!(self.protocol.deadline() <= self.now + Duration::from_secs(300));
        while let Some(command) = self.protocol.next_command() {
            match command {
                Command::Open(Request::List(params)) => self.reply = server.list(&params),
                Command::Open(Request::Watch(params, from)) => {
                    self.reply = server.watch(&params, &from);
                }
                Command::Close => self.reply = Reply::of([]),
                Command::Update(update, version) => self.update(update, version),
                Command::Recovered => self.is_failing = false,
                Command::Failing(_) => self.is_failing = true,
                Command::SendAhead(_) | Command::Interrupted(_) => {}
            }
            assert_eq!(self.contents, server.states[self.reached], "a state that never was");
        }
    }

    fn update(&mut self, update: Update<Object>, version: Option<String>) {
        match update {
            Update::BeginList => self.staged.clear(),
            Update::Stage((name, version)) => drop(self.staged.insert(name, version)),
            Update::Commit => self.contents = std::mem::take(&mut self.staged),
            Update::Apply((name, version)) => drop(self.contents.insert(name, version)),
            Update::Delete((name, _)) => drop(self.contents.remove(&name)),
            Update::Bookmark => {}
        }
        if let Some(version) = version {
            let version = version.parse().unwrap();
            assert!(version >= self.reached, "back from {} to {version}", self.reached);
            self.reached = version;
        }
    }

    fn suffer(&mut self, random: &mut Rng) {
        let code = [400, 403, 404, 410, 429, 500, 504][random.usize(..7)];
        let fault = match random.u8(..8) {
            0 => Fault::Refused(status(code)),
            1 => Fault::Reported(status(code)),
            2 => Fault::Truncated,
            3 => Fault::malformed("injected"),
            4 => cut(),
            5 if self.reply.watching.is_some() => return self.reply = Reply::of([Input::Ended]),
            6 => {
                let is_bookmark = |input: &_| matches!(input, Input::Frame(Frame::Bookmark { .. }));
                return self.reply.inputs.retain(|input| !is_bookmark(input));
            }
            // The server falls silent.
            _ => return self.reply = Reply::of([]),
        };
        self.reply = Reply::of([Input::Failed(fault)]);
    }
}

fn any_config(random: &mut Rng) -> Config {
    let mut config =
        Config { page_size: random.bool().then(|| random.u32(1..4)), ..Config::default() };
    if random.bool() {
        config = config.any_semantic();
    }
    if random.bool() { config.streaming_lists() } else { config }
}

#[test]
fn under_any_faults_the_contents_only_move_forward_and_end_equal_to_the_server() {
    for seed in 0..2000 {
        let mut random = Rng::with_seed(seed);
        let mut server = Server {
            states: vec![State::new(); 2],
            oldest: 0,
            poisoned: random.usize(..60),
            streams_lists: random.bool(),
            random: random.fork(),
        };
        let mut client = Client {
            protocol: Protocol::new(any_config(&mut random), random.fork()),
            now: Duration::ZERO,
            reply: Reply::of([]),
            contents: State::new(),
            staged: State::new(),
            reached: 0,
            is_failing: false,
        };
        for _ in 0..300 {
            match random.u8(..40) {
                0..6 => server.write(),
                6 => server.oldest = server.latest(),
                7..10 => client.suffer(&mut random),
                _ => client.step(&mut server),
            }
        }

        server.write();
        let limit = client.now + Duration::from_secs(900);
        for steps in 0.. {
            if client.reached == server.latest() && !client.is_failing {
                break;
            }
            assert!(client.now < limit && steps < 1000, "seed {seed} never catches up");
            client.step(&mut server);
            // A server ends a quiet watch before the client would.
            let is_quiet = client.protocol.deadline() > client.now + Duration::from_secs(200);
            if is_quiet && client.reply.watching == Some(server.latest()) {
                client.reply.inputs.push_back(Input::Ended);
            }
        }
    }
}
