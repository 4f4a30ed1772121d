//! The store holds what plain maps would, however little memory it has, and also after a restore.

use std::collections::BTreeMap;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use super::*;

#[derive(Default, Clone, Debug, PartialEq)]
struct Plain {
    word: u64,
    value: Vec<u8>,
    map: BTreeMap<Vec<u8>, Vec<u8>>,
}

fn store_of(storage: &Storage, has_timers: bool) -> Store {
    Store::new(storage, 0, RecordShape { reserved_words: has_timers.into(), words: 1 }, has_timers)
}

fn storage(limit_bytes: usize) -> Storage {
    Storage { budget: Arc::new(Budget::new(limit_bytes)), files: Arc::new(StateFiles::temporary()) }
}

fn bytes(rng: &mut SmallRng) -> Vec<u8> {
    let len = if rng.random_bool(0.002) { 9000 } else { rng.random_range(0..120) };
    vec![rng.random(); len]
}

fn owned(cell: Option<(&[u8], &[u8])>) -> Option<(Vec<u8>, Vec<u8>)> {
    cell.map(|(key, value)| (key.into(), value.into()))
}

fn read(state: &mut KeyState) -> Plain {
    let mut plain = Plain { word: state.words()[0], value: state.value().into(), ..Plain::default() };
    state.scan(&[], 0, |key, value| plain.map.insert(key.into(), value.into()).is_none()).unwrap();
    plain
}

fn change_both(rng: &mut SmallRng, state: &mut KeyState, plain: &mut Plain) {
    let key = [vec![rng.random_range(0..3)], rng.random_range(0..3000_u16).to_be_bytes().into()].concat();
    let is_near = |(other, _): &(&Vec<u8>, &Vec<u8>)| other[0] == key[0];
    let cloned = |(key, value): (&Vec<u8>, &Vec<u8>)| (key.clone(), value.clone());
    match rng.random_range(0..100) {
        0..55 => {
            let value = bytes(rng);
            state.put(&key, &[&value]).unwrap();
            plain.map.insert(key, value);
        }
        55..65 => {
            assert_eq!(state.get(&key).unwrap(), plain.map.remove(&key).as_deref());
            state.delete(&key).unwrap();
        }
        65..75 => {
            assert_eq!(
                owned(state.next(&key, 1).unwrap()),
                plain.map.range(key.clone()..).next().filter(is_near).map(cloned)
            );
            let before = plain.map.range(..key.clone()).next_back().filter(is_near).map(cloned);
            assert_eq!(owned(state.previous(&key, &key[..1]).unwrap()), before);
        }
        75 => {
            let (most, mut taken) = (rng.random_range(0..80), Vec::new());
            let take = |key: &[u8], _: &[u8]| taken.len() < most && !taken.push_mut(key.to_vec()).is_empty();
            state.drain(&key, 1, take).unwrap();
            let expected = plain.map.range(key.clone()..).take_while(is_near).take(most).map(|(key, _)| key);
            assert!(taken.iter().eq(expected));
            plain.map.retain(|key, _| !taken.contains(key));
        }
        76..90 => {
            plain.value = bytes(rng);
            state.set_value(&[&plain.value]).unwrap();
        }
        _ => (state.words_mut()[0], plain.word) = (plain.word + 1, plain.word + 1),
    }
}

#[test]
fn keys_hold_what_plain_maps_would() {
    for (seed, limit_bytes) in [usize::MAX / 2, 300_000, 20_000].into_iter().enumerate() {
        let (mut rng, storage) = (SmallRng::seed_from_u64(seed as u64), storage(limit_bytes));
        let (mut store, mut plain) = (store_of(&storage, false), BTreeMap::<(i64, [u8; 4]), Plain>::new());
        let (mut saved, mut oldest) = ((Vec::new(), plain.clone(), 0), 0);
        for step in 0..30_000 {
            // A few keys have maps of many pages.
            let keys = if rng.random() { 2 } else { 500_u32 };
            let (namespace, key) = (oldest + rng.random_range(0..3), rng.random_range(0..keys).to_be_bytes());
            let mut state = store.open(namespace, &key, keys::hash(&key)).unwrap();
            change_both(&mut rng, &mut state, plain.entry((namespace, key)).or_default());
            if rng.random_bool(if keys == 2 { 0.0003 } else { 0.2 }) {
                assert_eq!(Some(read(&mut state)), plain.remove(&(namespace, key)));
                state.remove().unwrap();
            }
            store.make_room().unwrap();
            match rng.random_range(0..4000) {
                0..8 => saved = (store.save().unwrap(), plain.clone(), oldest),
                8 => {
                    (store, plain, oldest) =
                        (store_of(&storage, false).restore(&saved.0).unwrap(), saved.1.clone(), saved.2)
                }
                9..400 => store.compact().unwrap(),
                _ => {}
            }
            if step % 10_000 == 9999 {
                let mut seen = BTreeMap::new();
                for group in 0..KEY_GROUPS {
                    let visit = |state: &mut KeyState| {
                        assert!(
                            seen.insert((oldest, state.key().try_into().unwrap()), read(state)).is_none()
                        );
                        Ok(())
                    };
                    store.visit(group, oldest..oldest + 1, visit).unwrap();
                    store.drop_namespaces_before(group, oldest + 1).unwrap();
                }
                oldest += 1;
                let later = plain.split_off(&(oldest, [0; 4]));
                assert!(seen == std::mem::replace(&mut plain, later));
            }
        }
        assert_eq!(storage.budget.spilled_bytes() > 0, seed > 0);
    }
}

#[test]
fn a_checkpoint_writes_what_changed_and_old_files_go() {
    let storage = storage(usize::MAX / 2);
    let mut store = store_of(&storage, false);
    let mut write = |keys: &mut dyn Iterator<Item = u32>| {
        for key in keys.map(u32::to_be_bytes) {
            store.open(ONLY_NAMESPACE, &key, keys::hash(&key)).unwrap().set_value(&[&[7; 200]]).unwrap();
        }
        let snapshots = store.save().unwrap();
        (0..KEY_GROUPS).for_each(|_| store.compact().unwrap());
        snapshots.iter().map(|snapshot| snapshot.written_bytes).sum::<u64>()
    };
    let all = write(&mut (0..20_000));
    assert_eq!(write(&mut (0..0)), 0);
    assert!(write(&mut (0..20_000).step_by(100)) < all / 80);
    (0..40).for_each(|round| _ = write(&mut (round..20_000).step_by(4)));
    let on_disk: u64 = storage.files.in_use().iter().map(|file| file.len()).sum();
    assert!(on_disk < 8 * all, "{on_disk} of {all}");
}
