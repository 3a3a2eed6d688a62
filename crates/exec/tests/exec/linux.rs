//! Pinning, parking and memory placement, as the kernel reports them.

use crate::support::{deep_machine, eventually, executor, phases};
use corewise_exec::{Cpu, Executor, NodeId, Topology, Warning, memory};
use std::{fs, ptr, thread, time::Duration};

fn status(thread: &str, field: &str) -> String {
    let status = fs::read_to_string(format!("/proc/{thread}/status")).unwrap();
    status.lines().find_map(|line| line.strip_prefix(field)).unwrap().trim().to_owned()
}

fn statuses(executor: &Executor, field: &str) -> Vec<String> {
    executor.thread_ids().iter().map(|id| status(&format!("self/task/{id}"), field)).collect()
}

#[test]
fn workers_are_pinned_and_the_caller_is_not() {
    let before = status("thread-self", "Cpus_allowed_list:");
    let executor = executor(Topology::host().cpus().len().max(2), "locality");
    executor.run(&mut executor.prepare(phases(&[8, 8], 1)), &|_, _| {}).unwrap();
    let cpus: Vec<_> = executor.worker_cpus().iter().map(|cpu| cpu.id.to_string()).collect();
    assert_eq!(statuses(&executor, "Cpus_allowed_list:"), cpus);
    assert_eq!(status("thread-self", "Cpus_allowed_list:"), before);
    assert_eq!(executor.warnings(), []);
}

#[test]
fn idle_workers_sleep_and_stay_asleep() {
    for policy in ["locality", "static"] {
        let executor = executor(4, policy);
        executor.run(&mut executor.prepare(phases(&[8, 8], 1)), &|_, _| {}).unwrap();
        let observe = || (statuses(&executor, "State:"), statuses(&executor, "voluntary_ctxt_switches:"));
        eventually("no worker runs for 100 ms", || {
            let before = observe();
            thread::sleep(Duration::from_millis(100));
            before.0 == ["S (sleeping)"; 4] && observe() == before
        });
    }
}

#[test]
fn refused_pins_give_one_warning() {
    let absent_cpus = Topology::builder().cpus((8_000..8_003).map(Cpu::new)).build().unwrap();
    let executor = Executor::builder().topology(absent_cpus).build().unwrap();
    executor.run(&mut executor.prepare(phases(&[8], 1)), &|_, _| {}).unwrap();
    assert!(matches!(executor.warnings()[..], [Warning::PinRefused(_)]));
}

#[test]
fn refused_bindings_give_one_warning() {
    let executor = Executor::builder().topology(deep_machine()).threads(2).pin(false).build().unwrap();
    let data = vec![7u8; 1 << 20];
    executor.bind(data.as_slice(), NodeId(1_000));
    executor.bind(data.as_slice(), NodeId(usize::MAX));
    assert!(matches!(executor.warnings()[..], [Warning::BindRefused(_)]));
}

#[test]
fn memory_in_the_last_page_of_the_address_space_is_refused() {
    for len in [4, 1 << 20] {
        let memory = ptr::slice_from_raw_parts(ptr::without_provenance::<u8>(usize::MAX - len), len);
        assert_eq!(memory::bind(memory, NodeId(0)).unwrap_err().raw_os_error(), Some(libc::EINVAL));
    }
}

#[test]
#[ignore = "needs a kernel with NUMA support that permits mbind and move_pages"]
fn bound_memory_is_on_its_node_and_unchanged() {
    let node = Topology::host().nodes().last().unwrap().id;
    let data = vec![7u8; 1 << 20];
    memory::bind(&data[3..], node).unwrap();
    assert_eq!(memory::node_of(&data[1 << 19]).unwrap(), Some(node));
    assert_eq!(memory::node_of(ptr::null::<u8>()).unwrap(), None);
    assert!(data.iter().all(|&byte| byte == 7));
}
