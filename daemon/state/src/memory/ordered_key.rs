//! The key of an ordered index. Most comparisons end within the index's own nodes, and follow no pointer.

const HEAD_SIZE: usize = 31;

/// It sorts as its bytes do.
#[derive(Eq, Ord, PartialEq, PartialOrd)]
pub(super) struct OrderedKey {
    /// The first bytes, padded with zeros, and then their number. One more stands for any longer key.
    head: [u64; 4],
    tail: Option<Box<[u8]>>,
}

impl OrderedKey {
    #[inline]
    pub fn new(bytes: &[u8]) -> OrderedKey {
        let (start, tail) = bytes.split_at(bytes.len().min(HEAD_SIZE));
        let mut head = [0; HEAD_SIZE + 1];
        head[..start.len()].copy_from_slice(start);
        head[HEAD_SIZE] = bytes.len().min(HEAD_SIZE + 1) as u8;
        let head = std::array::from_fn(|word| u64::from_be_bytes(head.as_chunks().0[word]));
        OrderedKey { head, tail: (!tail.is_empty()).then(|| tail.into()) }
    }
}

#[test]
fn keys_sort_as_their_bytes_do() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..20_000 {
        let shared = vec![rng.u8(..2); rng.usize(..40)];
        let [left, right] =
            [(); 2].map(|()| [shared.clone(), (0..rng.usize(..4)).map(|_| rng.u8(..2) * 255).collect()].concat());
        assert_eq!(OrderedKey::new(&left).cmp(&OrderedKey::new(&right)), left.cmp(&right), "{left:?} {right:?}");
    }
}
