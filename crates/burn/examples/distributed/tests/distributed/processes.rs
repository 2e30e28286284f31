//! Burn's `collective` feature, between two processes on loopback.

use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command};
use std::time::{Duration, Instant};
use std::{env, thread};

use burn::collective::{self, CollectiveConfig, PeerId, ReduceOperation};
use burn::tensor::{Tensor, TensorPrimitive};
use burn_vkiln::{Vkiln, VkilnDevice};

use crate::model::*;

/// A child's rank, the orchestrator's port and its own.
const NODE: &str = "DISTRIBUTED_TEST_NODE";

fn node(rank: u16, orchestrator: u16, own: u16) {
    let address = |port| format!("ws://127.0.0.1:{port}").parse().unwrap();
    let config = CollectiveConfig::default()
        .with_num_devices(1)
        .with_num_nodes(2)
        .with_global_address(address(orchestrator))
        .with_node_address(address(own))
        .with_data_service_port(own);
    let (device, peer) = (VkilnDevice::default(), PeerId(rank.into()));
    collective::register::<Vkiln>(peer, device.clone(), config).unwrap();
    let (model, first) = (model(&device, false), 3 * usize::from(rank));
    // All in one tensor, because Burn 0.21's second all-reduce between processes never returns.
    let own = numbers(&model, Some(gradients(&model, first..first + 3)));
    let own = Tensor::<Vkiln, 1>::from_floats(&own[..], &device).into_primitive().tensor();
    let mean = collective::all_reduce::<Vkiln>(peer, own, ReduceOperation::Mean).unwrap();
    let mean = Tensor::<Vkiln, 1>::from_primitive(TensorPrimitive::Float(mean)).into_data();
    assert_near(mean.as_slice().unwrap(), &numbers(&model, Some(gradients(&model, 0..6))));
    collective::finish_collective::<Vkiln>(peer).unwrap();
}

struct Killed(Child);

impl Drop for Killed {
    fn drop(&mut self) {
        let _ = self.0.kill();
    }
}

fn wait_for<T>(what: &str, mut poll: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(120);
    loop {
        if let Some(value) = poll() {
            return value;
        }
        assert!(Instant::now() < deadline, "{what} takes too long");
        thread::sleep(Duration::from_millis(50));
    }
}

#[test]
fn two_processes_get_the_gradients_of_the_whole_batch() {
    if let Ok(numbers) = env::var(NODE) {
        let numbers = Vec::from_iter(numbers.split(' ').map(|number| number.parse().unwrap()));
        return node(numbers[0], numbers[1], numbers[2]);
    }
    let listeners = [(); 3].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let ports = listeners.map(|listener| listener.local_addr().unwrap().port());
    thread::spawn(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(burn_collective::start_global_orchestrator(ports[2]));
    });
    wait_for("the orchestrator", || TcpStream::connect(("127.0.0.1", ports[2])).ok());
    let children = [0, 1].map(|rank| {
        let mut command = Command::new(env::current_exe().unwrap());
        command.args(["--exact", thread::current().name().unwrap()]);
        command.env(NODE, format!("{rank} {} {}", ports[2], ports[rank]));
        Killed(command.spawn().unwrap())
    });
    for mut child in children {
        assert!(wait_for("a node", || child.0.try_wait().unwrap()).success());
    }
}
