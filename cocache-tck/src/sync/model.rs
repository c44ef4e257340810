//! Random sequences of operations on two instances, held against the source.

use std::{cell::Cell, io};

use proptest::sample::select;

use crate::harness::{Fleet, check_sequences};

#[derive(Clone, Copy, Debug)]
enum Op {
    Get,
    GetMany,
    ClearLocal,
    Evict,
    Set,
    Update,
    WriteThrough,
}

const OPS: [Op; 8] = [
    Op::Get,
    Op::Get,
    Op::GetMany,
    Op::ClearLocal,
    Op::Evict,
    Op::Set,
    Op::Update,
    Op::WriteThrough,
];

pub(super) async fn any_sequence_of_operations_leaves_every_instance_true(f: &Fleet) {
    let instances = [f.instance().await, f.instance().await];
    let serial = Cell::new(0);
    let next = || serial.replace(serial.get() + 1).to_string();
    check_sequences((select(&OPS[..]), 0..2_usize, 0..2_usize), async |steps| {
        let keys = [next(), next()];
        for (op, instance, key) in steps {
            let (cache, peer, key, value) =
                (&instances[instance], &instances[1 - instance], &keys[key], next());
            let save = async {
                f.source.write(key, &value);
                io::Result::Ok(value.clone())
            };
            match op {
                Op::Get => assert_eq!(cache.read(key).await, f.source.row(key)),
                Op::GetMany => assert_eq!(cache.read_many(&keys).await, f.source.rows(&keys)),
                Op::ClearLocal => cache.clear_local(),
                Op::Evict => drop((save.await, cache.evict(key).await.expect("evict"))),
                Op::Set => drop(cache.set(key, save.await.expect("the write")).await.expect("set")),
                Op::Update => drop(cache.update(key, save).await),
                Op::WriteThrough => drop(cache.write_through(key, save).await),
            }
            f.await_events(peer, cache.stats().events_published).await;
        }
        for instance in &instances {
            assert_eq!(instance.read_many(&keys).await, f.source.rows(&keys));
        }
    });
}
