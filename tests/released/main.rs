//! A program written against 0.1.0, which must keep compiling. Never edit these files: a later
//! release gets a folder of its own.
#![allow(unused, reason = "as in documentation; what needs a cluster is only compiled")]

mod evictor;
mod inference;
mod maintenance;
mod quickstart;
mod reference;
mod replicas;
mod workloads;
