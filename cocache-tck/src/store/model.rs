//! Random sequences of operations, held against a model of one key.

use std::{cell::Cell, collections::BTreeSet};

use cocache_api::{Capabilities, Claim, Token};
use proptest::{prelude::*, strategy::Union};

use super::Stores;
use crate::harness::{HOUR, check_sequences, lasting};

/// `None` is a missing entry.
type Value = Option<&'static str>;

#[derive(Clone, Debug)]
enum Op {
    Set(Value),
    Evict,
    Lease(u8),
    Fill(u8, Value),
    Release(u8),
    Fence(u8),
    Unfence(u8, Option<Value>),
    Hold(u8),
}

#[derive(Clone, Debug, Default, PartialEq)]
enum Model {
    #[default]
    Empty,
    Entry(Value),
    Lease(u8),
    Fence {
        writers: BTreeSet<u8>,
        contended: bool,
    },
}

impl Model {
    fn writers(&self) -> BTreeSet<u8> {
        if let Self::Fence { writers, .. } = self { writers.clone() } else { BTreeSet::new() }
    }

    fn after(self, op: &Op) -> Self {
        let mut writers = self.writers();
        let fence_or = |writers: BTreeSet<u8>, other| {
            if writers.is_empty() { other } else { Self::Fence { writers, contended: true } }
        };
        match (op, &self) {
            (Op::Set(value), _) => fence_or(writers, Self::Entry(*value)),
            (Op::Evict, _) => fence_or(writers, Self::Empty),
            (Op::Lease(token), Self::Empty) => Self::Lease(*token),
            (Op::Fill(token, value), Self::Lease(held)) if token == held => Self::Entry(*value),
            (Op::Release(token), Self::Lease(held)) if token == held => Self::Empty,
            (Op::Lease(_) | Op::Fill(..) | Op::Release(_), _) => self,
            (Op::Fence(token) | Op::Hold(token), _) => {
                let contended = !writers.is_empty() || matches!(op, Op::Hold(_));
                writers.insert(*token);
                Self::Fence { writers, contended }
            }
            (Op::Unfence(token, Some(value)), Self::Fence { contended: false, .. })
                if writers.contains(token) =>
            {
                Self::Entry(*value)
            }
            (Op::Unfence(token, _), _) => {
                writers.remove(token);
                fence_or(writers, Self::Empty)
            }
        }
    }
}

fn ops(capabilities: Capabilities) -> impl Strategy<Value = Op> {
    let (token, value) =
        (0..2_u8, prop::option::of(prop::sample::select(&["one", "two", "_nil_"][..])));
    let mut ops = vec![value.clone().prop_map(Op::Set).boxed(), Just(Op::Evict).boxed()];
    if capabilities.leases() {
        ops.push(token.clone().prop_map(Op::Lease).boxed());
        ops.push(
            (token.clone(), value.clone())
                .prop_map(|(token, value)| Op::Fill(token, value))
                .boxed(),
        );
        ops.push(token.clone().prop_map(Op::Release).boxed());
    }
    if capabilities.fences() {
        ops.push(prop_oneof![3 => token.clone().prop_map(Op::Fence), 1 => token.clone().prop_map(Op::Hold)].boxed());
        ops.extend(vec![
            (token, prop::option::of(value))
                .prop_map(|(token, value)| Op::Unfence(token, value))
                .boxed();
            2
        ]);
    }
    Union::new(ops)
}

/// Applies `op`, and checks its own answer against the state before it.
async fn apply(s: &Stores, key: &str, op: &Op, before: &Model) {
    let (token, entry) =
        (|token: &u8| Token(u128::from(*token)), |value: &Value| lasting(*value, HOUR));
    match op {
        Op::Set(value) => s.a.set(key, entry(value)).await.expect("set"),
        Op::Evict => s.a.evict(key).await.expect("evict"),
        Op::Lease(mine) => {
            match (s.a.lease(key, token(mine), HOUR).await.expect("lease"), before) {
                (Claim::Granted, Model::Empty) | (Claim::Fenced, Model::Fence { .. }) => {}
                (Claim::Held { token: found, .. }, Model::Lease(held)) if found == token(held) => {}
                (Claim::Filled(found), Model::Entry(value))
                    if found.value().map(String::as_str) == *value => {}
                (claim, _) => panic!("a lease on {before:?} gave {claim:?}"),
            }
        }
        Op::Fill(mine, value) => assert_eq!(
            s.a.fill(key, token(mine), entry(value)).await.expect("fill"),
            *before == Model::Lease(*mine)
        ),
        Op::Release(mine) => s.a.release(key, token(mine)).await.expect("release"),
        Op::Fence(mine) => s.a.fence(key, token(mine), HOUR).await.expect("fence"),
        Op::Unfence(mine, value) => {
            s.a.unfence(key, token(mine), value.as_ref().map(entry)).await.expect("unfence");
        }
        Op::Hold(mine) => s.a.hold(key, token(mine), HOUR).await.expect("hold"),
    }
}

pub(super) async fn any_sequence_of_operations_matches_the_model(s: &Stores) {
    let sequence = Cell::new(0);
    check_sequences(ops(s.a.capabilities()), async |ops| {
        let (key, mut model) = (s.key(sequence.replace(sequence.get() + 1)), Model::Empty);
        for op in &ops {
            // The contract rules out a token that begins twice.
            if matches!(op, Op::Fence(token) if model.writers().contains(token)) {
                continue;
            }
            apply(s, &key, op, &model).await;
            model = model.after(op);
            let found = s.b.get(&key).await.expect("get");
            let expected = if let Model::Entry(value) = model { Some(value) } else { None };
            assert_eq!(
                found.as_ref().map(|entry| entry.value().map(String::as_str)),
                expected,
                "after {op:?}"
            );
        }
    });
}
