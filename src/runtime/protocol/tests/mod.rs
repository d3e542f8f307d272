mod model;
mod script;

use kube_core::Status;

use super::Fault;

fn status(code: u16) -> Box<Status> {
    Status::failure("injected", "").with_code(code).boxed()
}

fn cut() -> Fault {
    Fault::Connection("cut".to_owned())
}
