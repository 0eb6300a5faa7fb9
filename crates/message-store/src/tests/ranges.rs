//! Range maps against plain maps.

use std::collections::BTreeMap;

use crate::codec::{Reader, put_number};
use crate::ranges::RangeMap;
use crate::simulation::Rng;

#[test]
fn a_range_map_acts_as_a_map_and_stays_merged() {
    let mut rng = Rng(1);
    let (mut ranges, mut plain) = (RangeMap::<u32>::default(), BTreeMap::<u64, u32>::new());
    for _ in 0..5000 {
        let (start, value) = (rng.below(60), rng.below(2) as u32);
        let seqs = start..start + rng.below(12);
        assert_eq!(ranges.overlaps(&seqs), plain.range(seqs.clone()).next().is_some());
        assert_eq!(ranges.count_within(seqs.clone()), plain.range(seqs.clone()).count() as u64);
        match rng.below(3) {
            0 => {
                ranges.set(seqs.clone(), value);
                plain.extend(seqs.map(|seq| (seq, value)));
            }
            1 => {
                ranges.add(seqs.clone(), value);
                seqs.for_each(|seq| *plain.entry(seq).or_default() += value);
            }
            _ => {
                ranges.remove(seqs.clone());
                plain.retain(|seq, _| !seqs.contains(seq));
            }
        }
        let spread: BTreeMap<_, _> =
            ranges.iter().flat_map(|(seqs, value)| seqs.map(move |seq| (seq, value))).collect();
        assert_eq!((&spread, ranges.count()), (&plain, plain.len() as u64));
        assert!(ranges.iter().zip(ranges.iter().skip(1)).all(|(a, b)| a.0.end != b.0.start || a.1 != b.1));

        let mut bytes = Vec::new();
        ranges.encode(&mut bytes, |out, value| put_number(out, value.into()));
        assert_eq!(RangeMap::decode(&mut Reader(&bytes), |reader| Some(reader.number()? as u32)).unwrap(), ranges);
    }
}
