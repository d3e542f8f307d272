//! A program written against 0.2.0, which must keep compiling and passing. Never edit these files: a
//! later release gets a folder of its own.
#![allow(unused, reason = "as in documentation; what needs a cluster is only compiled")]

mod evictor;
mod fake_cluster;
mod inference;
mod maintenance;
mod manual;
mod monitor;
mod reference;
mod replicas;
mod workloads;
