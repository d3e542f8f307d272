//! `Children` and `Claimed`: adopting, creating, applying and deleting.

mod adoption;
mod applies;
mod basics;
mod many_owners;
mod misleading_replies;
mod named;
mod pruning;
mod records;
mod scaling;
mod ties;
mod unreliable_server;
